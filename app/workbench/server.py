"""Whether a visit is the operator's own, or one to a shared server."""

import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from heedmap.app.serving import SHARED_VARIABLE

# How the names begin of the headers that proxies and tunnels add, and that no browser sends.
FORWARDING = ("forwarded", "x-forwarded-", "x-original-", "x-real-ip", "x-envoy-", "via", "cf-", "true-client-ip")


def is_shared() -> bool:
    """On a shared server, visitors get only the operator's models and a workspace of their own, and name no path.

    Outside a page's own thread the visitor is unknown, and so is not taken for the operator.
    """
    return (
        os.environ.get(SHARED_VARIABLE) == "1"
        or not _is_loopback(st.get_option("server.address"))
        or get_script_run_ctx(suppress_warning=True) is None
        or comes_from_elsewhere(st.context.headers)
    )


def comes_from_elsewhere(headers: Mapping[str, str]) -> bool:
    """Whether a request was forwarded, or was made for a host that is not this machine's loopback."""
    sent = {name.lower(): value.lower() for name, value in headers.items()}
    if any(name.startswith(FORWARDING) for name in sent):
        return True
    host = sent.get("host", "localhost")
    try:
        # A proxy that adds no header may still rewrite the host, which then differs from the page's origin.
        origin = urlsplit(sent.get("origin", f"//{host}")).netloc
        return origin != host or not _is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return True


def _is_loopback(address: str | None) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address or "").is_loopback
    except ValueError:  # no address means every interface
        return False
