import pytest

from heedmap.app.workbench.server import comes_from_elsewhere, is_shared


def request(host="127.0.0.1:8501", **others):
    return {"Host": host, "Origin": f"http://{host}"} | {name.replace("_", "-"): v for name, v in others.items()}


@pytest.mark.parametrize("host", ["127.0.0.1:8501", "LocalHost:9000", "[::1]:8501"])
def test_a_browser_on_this_machine_is_the_operators(host):
    assert not comes_from_elsewhere(request(host))


@pytest.mark.parametrize(
    "headers",
    [
        request("heedmap.example.org"),
        request("localhost.example.org:8501"),
        request("[::1"),
        request(Origin="https://heedmap.example.org"),
        request(X_Forwarded_For="192.0.2.7"),
        request(Forwarded="for=192.0.2.7"),
        request(X_Real_IP="192.0.2.7"),
        request(Via="1.1 proxy"),
    ],
)
def test_a_forwarded_request_or_one_for_another_host_is_a_visitors(headers):
    assert comes_from_elsewhere(headers)


def test_a_thread_that_knows_no_visitor_does_not_act_as_the_operator(monkeypatch):
    monkeypatch.setattr("streamlit.get_option", lambda _: "127.0.0.1")
    assert is_shared()
