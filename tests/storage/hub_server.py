"""A Hugging Face Hub on loopback, with the one dataset `user/data`, for the real `huggingface_hub` to talk to."""

import hashlib
import json
from urllib.parse import unquote

from tests.storage.servers import Handler, WebServer

ROOT = "hf://datasets/user/data"
_API, _RESOLVE = "/api/datasets/user/data", "/datasets/user/data/resolve/main/"


class HubServer(WebServer):
    """Lists `repository`, and redirects each request for one of its files to a signed URL on `store`."""

    def __init__(self, store):
        super().__init__(HubHandler)
        self.store, self.repository = store, {}
        self.options = {"endpoint": self.url, "token": "hf_dummy"}

    def upload(self, name, content):
        self.repository[name] = hashlib.sha1(content).hexdigest()
        self.store.files[f"/{self.repository[name]}"] = content

    def tree(self, folder):
        entries = {}
        for name, blob in self.repository.items():
            if name.startswith(prefix := f"{folder}/" if folder else ""):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                size = 0 if slash else len(self.store.files[f"/{blob}"])
                entries[first] = {"type": "directory" if slash else "file", "path": prefix + first, "oid": blob}
                entries[first]["size"] = size
        return list(entries.values())


class HubHandler(Handler):
    def do_GET(self):
        server, path = self.server, unquote(self.path.partition("?")[0])
        server.requests.append((path, self.headers))
        if server.faults:
            self.reply(server.faults.pop(0), server.fault_headers, b"")
        elif path.removesuffix("/revision/main") == _API:
            self.reply(200, {}, json.dumps({"id": "user/data"}).encode())
        elif path.startswith(f"{_API}/tree/main") and (tree := server.tree(path.partition("/tree/main")[2][1:])):
            self.reply(200, {}, json.dumps(tree).encode())
        elif blob := server.repository.get(path.removeprefix(_RESOLVE)):
            version = {"X-Linked-Etag": f'"{blob}"'} if server.gives_versions else {}
            self.reply(302, {"Location": f"{server.store.url}/{blob}?signature=a%2Fb%7E", **version}, b"")
        else:
            self.reply(404, {"X-Error-Code": "EntryNotFound" if "/user/data/" in path else "RepoNotFound"}, b"")
