"""An OpenAI-compatible server on 127.0.0.1, in a thread, that answers with a stock network and can be made to fail."""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch


class StandIn(ThreadingHTTPServer):
    """Its `dialect` says how it scores a prompt.

    "ids": token ids with `prompt_logprobs`, as vLLM does. "echo": token ids or text with `echo`. "text": only text,
    whose special tokens come back empty and without its first, as in llama-cpp-python. "none": it ignores `echo`.
    """

    daemon_threads = False  # one that has run torch aborts the process if it ends during the exit

    def __init__(self, network, tokenizer, dialect="ids", name="big"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.network, self.tokenizer, self.dialect, self.names = network, tokenizer, dialect, [name]
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys = [], []  # each one's path and body, and its Authorization header
        self.faults = deque()  # functions of the handler, each of which takes the place of one reply
        self.edit = None  # changes the first choice of each completion
        self.chat = None  # from a request's body to the assistant's message
        self.start = []  # tokens that it puts before any text
        self.lock, self._open = threading.Lock(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        for connection in self._open:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def process_request(self, request, address):
        self._open.append(request)
        super().process_request(request, address)

    def handle_error(self, *_):
        """A client that has given up is no fault of the server's."""

    @property
    def scored(self):
        """The prompts that it was asked to score."""
        return [body["prompt"] for _, body in self.requests if body.get("echo") or "prompt_logprobs" in body]

    def log_probabilities(self, ids):
        """Of each token but the first."""
        with torch.no_grad():
            logits = self.network(torch.tensor([ids])).logits[0, :-1]
        return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()

    def written(self, ids, most):
        tokens = torch.tensor([ids])
        whole = self.network.generate(tokens, attention_mask=tokens >= 0, max_new_tokens=most, do_sample=False)
        return whole[0, len(ids) :].tolist()

    def reply(self, path, body):
        """A status and its JSON."""
        if path == "/v1/models":
            return 200, {"data": [{"id": name} for name in self.names]}
        if path not in ("/v1/completions", "/v1/chat/completions"):
            return 404, {"detail": "Not Found"}
        if body["model"] not in self.names:
            return 404, {"error": {"message": f"The model `{body['model']}` does not exist."}}
        if "messages" in body:
            message = self.chat(body) if self.chat else "Hello."
            message = {"content": message} if isinstance(message, str) else message
            return 200, {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}]}
        if not isinstance(ids := body["prompt"], list):
            ids = self.start + self.tokenizer.encode(ids, add_special_tokens=False)
        elif self.dialect in ("text", "none"):
            return 500, {"error": {"message": "The prompt must be a string."}}
        if len(ids) >= (limit := self.network.config.max_position_embeddings):
            return 400, {"error": {"message": f"This model's maximum context length is {limit} tokens."}}
        with self.lock:
            choice, count = self._completed(ids, body)
        if self.edit:
            self.edit(choice)
        return 200, {"choices": [choice], "usage": {"prompt_tokens": len(ids), "completion_tokens": count}}

    def _completed(self, ids, body):
        decode = self.tokenizer.decode
        if self.dialect == "ids" and "prompt_logprobs" in body:
            pairs = zip(ids[1:], self.log_probabilities(ids), strict=True)
            entries = [{token: {"logprob": one, "decoded_token": decode([token])}} for token, one in pairs]
            return {"text": "", "prompt_logprobs": [None, *entries], "finish_reason": "length"}, 1
        new = self.written(ids, body["max_tokens"])
        has_ended = new[-1] == self.tokenizer.eos_token_id
        new = new[:-1] if has_ended else new
        choice = {"text": decode(new, skip_special_tokens=True), "finish_reason": "stop" if has_ended else "length"}
        if body.get("logprobs") is not None:
            rows = list(zip(ids + new, [None, *self.log_probabilities(ids + new)], strict=True))
            rows = rows if body.get("echo") and self.dialect != "none" else rows[len(ids) :]
            is_text = self.dialect == "text"
            rows = [row for row in rows if not is_text or row[0] != self.tokenizer.bos_token_id]
            texts = [decode([token], skip_special_tokens=is_text) for token, _ in rows]
            texts = [text.replace("\ufffd", "") for text in texts] if is_text else texts
            choice["logprobs"] = {"tokens": texts, "token_logprobs": [value for _, value in rows]}
        return choice, len(new)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.requests.append((self.path, self.body))
        self.server.keys.append(self.headers.get("Authorization"))
        try:
            fault = self.server.faults.popleft()
        except IndexError:
            fault = _Handler.answer
        fault(self)

    do_GET = do_POST

    def answer(self):
        self.send(*self.server.reply(self.path, self.body))

    def send(self, status, data, **headers):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
