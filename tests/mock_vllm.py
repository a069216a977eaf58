"""A server with the part of vLLM's API that we use. Run as `vllm serve`, it keeps a journal."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BASE, ADAPTED = -1.0, -2.0
"""The log-probability of any token."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        keyed = self.headers["Authorization"] == f"Bearer {server.key}"
        if server.key and not keyed and self.path.startswith("/v1"):
            status, reply = 401, "Unauthorized"
        else:
            status, reply = server.faults.get(self.path) or server.answer(self.path, body)
        server.note(self.path, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model="nano", context=4096, port=0, key=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.card = {"id": model, "root": model, "parent": None, "max_model_len": context}
        self.key, self.asleep, self.delay = key, False, 0
        self.logprobs = {"base": BASE, "adapter": ADAPTED}
        self.adapters, self.faults, self.calls = {}, {}, []

    def note(self, path, body):
        self.calls.append((path, body))

    def handle_error(self, request, address):
        """Clients that time out hang up."""

    def answer(self, path, body):
        if path == "/v1/completions":
            return self.complete(body)
        if path == "/v1/load_lora_adapter":
            if self.asleep or body["lora_name"] in self.adapters:
                return 400, "asleep" if self.asleep else "It has already been loaded."
            if not Path(body["lora_path"], "adapter_config.json").exists():
                return 404, "No adapter found"
            self.adapters[body["lora_name"]] = body["lora_path"]
        elif path == "/v1/unload_lora_adapter":
            if not self.adapters.pop(body["lora_name"], None):
                return 404, "It cannot be found."
        elif path in ("/sleep?level=1", "/wake_up"):
            self.asleep = path != "/wake_up"
        elif path not in ("/v1/models", "/health"):
            return 404, "Not Found"
        return 200, {"data": [self.card]}

    def complete(self, body):
        time.sleep(self.delay)
        if self.asleep or body["model"] not in (self.card["id"], *self.adapters):
            return 404, "asleep, or the model does not exist"
        logprob = self.logprobs["adapter" if body["model"] in self.adapters else "base"]
        tokens = [body.get("seed", 0) % 50 + 50, *body.get("stop_token_ids", [])[:1]]
        choice = {"token_ids": tokens, "logprobs": {"token_logprobs": [logprob] * len(tokens)}}
        if body.get("prompt_logprobs") == 0:
            scored = ({token: {"logprob": logprob}} for token in body["prompt"][1:])
            choice["prompt_logprobs"] = [None, *scored]
        return 200, {"choices": [choice]}


def main():
    def flag(name):
        return sys.argv[sys.argv.index(name) + 1]

    if failure := os.environ.get("MOCK_FAILURE"):
        sys.exit(f"{failure}\nRuntimeError: Engine core failed. See root cause above.")
    assert os.environ["VLLM_SERVER_DEV_MODE"] == os.environ["VLLM_ALLOW_RUNTIME_LORA_UPDATING"]
    key, lock = os.environ["VLLM_API_KEY"], threading.Lock()
    server = Server(sys.argv[2], int(flag("--max-model-len")), int(flag("--port")), key)

    def note(path, body):
        with lock, Path(os.environ["MOCK_JOURNAL"]).open("a") as journal:
            journal.write(json.dumps([path, server.server_port, body]) + "\n")

    server.note = note
    tempfile.mkstemp()  # as vLLM leaves its sockets
    engine = subprocess.Popen(["sleep", "600"])
    variables = {k: v for k, v in os.environ.items() if k in os.environ["MOCK_VARIABLES"].split()}
    started = {"arguments": sys.argv[1:], "variables": variables}
    note("started", started | {"pids": [os.getpid(), engine.pid]})
    server.serve_forever()
