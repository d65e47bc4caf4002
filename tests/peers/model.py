"""A model on loopback. Each line `CALL tool {json}` of the latest user message that has any becomes a tool call."""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def calls_left(messages: list[dict]) -> list[tuple[str, str]]:
    calls = []
    for message in messages:
        content = message.get("content") or ""
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        if message["role"] == "user":
            calls = re.findall(r"CALL (\w+) (\{.*\})", text) or calls
        elif message["role"] == "tool":
            calls = calls[1:]
    return calls


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        calls = calls_left(request.get("messages", []))
        message, end = {"role": "assistant", "content": "Noted."}, "stop"
        if calls and request.get("tools"):
            name, arguments = calls[0]
            function = {"name": name, "arguments": arguments}
            call = {"index": 0, "id": f"call{len(calls)}", "type": "function", "function": function}
            message, end = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
        is_streamed = request.get("stream")
        choice = {"index": 0, "delta" if is_streamed else "message": message, "finish_reason": end}
        body = json.dumps({"id": "c", "model": "m", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_streamed else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if is_streamed else body).encode())


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Model).serve_forever()
