"""Requests to the one server that the user named: bounded in time, size, tries and number, and never redirected."""

import json
import os
import time
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import suppress
from http import HTTPStatus
from threading import BoundedSemaphore, Event, Thread
from typing import Any

import regex
import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError, ReadTimeoutError

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, ServerError
from heedmap.attribution.wording import printable

KEY_VARIABLE = "HEEDMAP_API_KEY"
RETRY = urllib3.Retry(total=3, backoff_factor=0.5, retry_after_max=30)
LARGEST_REPLY = 2**26  # bytes: several times the scores of the longest prompts

_OPENAI = "https://api.openai.com/"
_PASSING = frozenset({408, 429, 500, 502, 503, 504, 529})  # statuses that another try may mend
_CONNECT_SECONDS, _LISTEN_SECONDS = 10, 0.1
_ENDPOINT = regex.compile(r"(?:/chat)?(?:/completions|/models)?/*$")
_TOO_LONG = regex.compile(r"context[ _](?:length|window|size)|maximum (?:model )?length|too long", regex.IGNORECASE)
_LONGEST_QUOTE = 300

Json = Mapping[str, Any]


class UnsupportedError(ServerError):
    """The server is up, and may only lack what this request asks for."""


class _InternalError(UnsupportedError):
    """HTTP 500, which may be about the server or about one request."""


class Connection:
    """All threads share its `concurrency`. It holds no key: that is read from the environment for each request."""

    def __init__(self, url: str, timeout: float, concurrency: int) -> None:
        self.address, self.timeout, self.concurrency = address_of(url), timeout, concurrency
        parts = urllib3.util.parse_url(self.address)
        # A proxy could read plain HTTP, which is for servers nearby. Of HTTPS it sees only the host's name.
        is_proxied = parts.scheme == "https" and not urllib.request.proxy_bypass(parts.netloc or "")
        proxy = urllib.request.getproxies().get("https") if is_proxied else None
        self._pool = urllib3.PoolManager(maxsize=concurrency) if not proxy else _through(proxy, concurrency)
        self._slots = BoundedSemaphore(concurrency)
        self._harmless: tuple[str, Json] | None = None  # the last trial that was answered
        self._is_on_trial = True

    def end_trials(self) -> None:
        """From here on, requests hold the user's text."""
        self._is_on_trial = False

    def ask(self, path: str, body: Json | None = None, *, is_trial: bool = False) -> Json:
        """A GET, or with a body a POST."""
        return self.each(path, [body], is_trial=is_trial)[0]

    def each(self, path: str, bodies: Sequence[Json | None], *, is_trial: bool = False) -> list[Json]:
        """The replies, in order. After a failure or a cancellation, nothing more is sent.

        Some servers say with a 500 that they do not take a request, so a trial is not repeated for that.
        """
        futures, stopped = [Future[Json]() for _ in bodies], Event()
        passing = _PASSING - {500} if is_trial else _PASSING

        def work(future: Future[Json], body: Json | None) -> None:
            with self._slots:
                try:
                    if not stopped.is_set():
                        future.set_result(self._reply(path, body, passing, stopped))
                except Exception as error:
                    future.set_exception(error)
                    stopped.set()

        try:
            for call in zip(futures, bodies, strict=True):
                Thread(target=work, args=call, daemon=True).start()  # an executor's would outlast Ctrl-C
            while True:
                done, waiting = wait(futures, _LISTEN_SECONDS, FIRST_EXCEPTION)
                replies = [future.result() for future in futures if future in done]
                if not waiting:
                    if self._is_on_trial and bodies and bodies[-1]:
                        self._harmless = path, bodies[-1]
                    return replies
                progress.report("Waiting for the server", 0, 0)  # where work is cancelled
        except _InternalError as error:
            if self._is_on_trial or is_trial or self._harmless is None:
                raise
            # A server that still answers its trial fails on this input alone, which must not stop a batch for good.
            self.ask(*self._harmless, is_trial=True)
            raise InputError(f"{error} It answers other requests, so the cause is in this input.") from None
        finally:
            stopped.set()

    def quoted(self, text: str) -> str:
        """What a server said, fit to be shown. Some repeat the request's headers."""
        key, quote = self._key(), urllib.parse.quote
        for spelling in filter(None, (key, quote(key), quote(key, safe=""), key.replace("/", r"\/"))):
            text = text.replace(spelling, "[key]")
        return f"“{printable(' '.join(text.split())[:_LONGEST_QUOTE])}”"

    def _key(self) -> str:
        openais = os.environ.get("OPENAI_API_KEY", "") if self.address.startswith(_OPENAI) else ""
        key = os.environ.get(KEY_VARIABLE) or openais
        if not regex.fullmatch(r"[!-~]*", key := key.strip()):  # or the HTTP library's error would quote it
            raise ServerError(f"The key has a space, or a character that is not ASCII. Check {KEY_VARIABLE}.")
        return key

    def _reply(self, path: str, body: Json | None, passing: frozenset[int], stopped: Event) -> Json:
        """The pool's own loop would repeat a request that timed out, and not one whose reply broke off."""
        retry = RETRY
        while True:
            pause = None
            try:
                response, data = self._exchange(path, body)
            except (ReadTimeoutError, TimeoutError):
                raise ServerError(
                    f"{self.address} gave no reply within {self.timeout:g} seconds. If it is only slow, connect with "
                    "a longer timeout or a lower concurrency."
                ) from None
            except (HTTPError, OSError) as error:
                cause = self.quoted(str(error.__cause__ or error))
                failure: InputError = ServerError(f"{self.address} cannot be reached, or broke off: {cause}")
            else:
                if response.status == HTTPStatus.OK:
                    return self._parsed(data)
                failure = self._failure(path, response.status, data)
                if response.status not in passing:
                    raise failure
                with suppress(InvalidHeader):
                    pause = retry.get_retry_after(response)
            if not retry.total:
                raise failure
            retry = retry.increment()
            if stopped.wait(pause or retry.get_backoff_time()):
                raise failure

    def _exchange(self, path: str, body: Json | None) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        deadline, key = time.monotonic() + self.timeout, self._key()
        response = self._pool.request(
            "GET" if body is None else "POST",
            self.address + path,
            body=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=urllib3.Timeout(connect=min(_CONNECT_SECONDS, self.timeout), read=self.timeout),
            retries=False,
            redirect=False,
            preload_content=False,
        )
        data = bytearray()
        with response:
            while piece := response.read1(2**16):
                data += piece
                if len(data) > LARGEST_REPLY:
                    raise ServerError(f"{self.address} sent a reply of over {LARGEST_REPLY // 2**20} MB.")
                if time.monotonic() > deadline:
                    raise TimeoutError
        return response, bytes(data)

    def _parsed(self, data: bytes) -> Json:
        reply = _json(data)
        if not isinstance(reply, dict):
            what = "a web page" if data.lstrip().startswith(b"<") else "something that is not whole JSON"
            raise UnsupportedError(f"{self.address} replied with {what}. Check that this is the address of its API.")
        if reply.get("error"):
            raise UnsupportedError(f"{self.address} replied with an error: {self.quoted(_message(data))}")
        return reply

    def _failure(self, path: str, status: int, data: bytes) -> InputError:
        """Only what is wrong with one input is a plain InputError."""
        said = f" It said {self.quoted(message)}" if (message := _message(data)) else ""
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):  # not quoted, since it may hold part of the key
            cause = "refused the key" if self._key() else "asks for a key"
            return ServerError(f"{self.address} {cause} (HTTP {status}). Put the right one in {KEY_VARIABLE}.")
        if status < HTTPStatus.BAD_REQUEST:
            return ServerError(f"{self.address} redirects (HTTP {status}), which is not followed. Name the real one.")
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return ServerError(f"{self.address} limits requests (HTTP 429). Wait, or lower the concurrency.{said}")
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _TOO_LONG.search(message):
            return InputError(f"This is too long for the server's context. Give less text, or lower max_tokens.{said}")
        if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
            return InputError(f"{self.address} refused the request (HTTP {status}).{said}")
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            advice = "Check the model's name, and the address, which usually ends in /v1."
            return UnsupportedError(f"{self.address}{path} was not found (HTTP {status}). {advice}{said}")
        kind = UnsupportedError if status <= HTTPStatus.NOT_IMPLEMENTED else ServerError
        kind = _InternalError if status == HTTPStatus.INTERNAL_SERVER_ERROR else kind
        return kind(f"{self.address} failed (HTTP {status}).{said}")


def address_of(url: object) -> str:
    """The API's base, such as http://127.0.0.1:8000/v1. No message quotes `url`, which may hold a secret."""
    text = url.strip() if isinstance(url, str) else ""
    if regex.search("[@?#]", text):
        raise InputError(f"A server's address can hold no credentials and no query. Put the key in {KEY_VARIABLE}.")
    with suppress(LocationParseError):
        parts = urllib3.util.parse_url(text)
        if parts.scheme in ("http", "https") and parts.host:
            return f"{parts.scheme}://{parts.netloc}{_ENDPOINT.sub('', parts.path or '') or '/v1'}"
    raise InputError("Give the server's address with its scheme, as in http://127.0.0.1:8000/v1.")


def _through(proxy: str, concurrency: int) -> urllib3.ProxyManager:
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and urllib.parse.unquote(login))
    return urllib3.ProxyManager(proxy, maxsize=concurrency, proxy_headers=headers)


def _json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _message(data: bytes) -> str:
    """The words of an error, wherever this kind of server puts them."""
    found = _json(data)
    if found is None:
        return "" if data.lstrip().startswith(b"<") else data.decode(errors="replace")
    for key in ("error", "detail", "message"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return found if isinstance(found, str) else ""
