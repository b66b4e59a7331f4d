"""A stand-in for the Hugging Face Hub on loopback: enough for real uploads and downloads."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN = "hf_for_tests"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.downloads, self.refuse_commits = {}, {}, [], False
        self.private, self.commits = set(), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def commit_of(self, repo, revision="main"):
        if re.fullmatch("[0-9a-f]{40}", revision):
            return revision
        return hashlib.sha1(b"".join(self.repos[repo].values())).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        if not found or found[1] not in hub.repos:
            return self.reply({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        repo, action, revision, name = found.groups()
        files, commit = hub.repos[repo], hub.commit_of(repo, revision or "main")
        if action == "tree":
            entries = [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in files.items()
            ]
            return self.reply(entries)
        if action != "resolve":
            about = {"id": repo, "sha": commit, "private": repo in hub.private}
            return self.reply(about | {"siblings": [{"rfilename": n} for n in files]})
        if name not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        if self.command == "GET":
            hub.downloads.append((repo, revision, name))
        self.reply(
            files[name], ETag=f'"{hashlib.sha1(files[name]).hexdigest()}"', X_Repo_Commit=commit
        )

    do_HEAD = do_GET

    def do_PUT(self):
        self.server.blobs[self.path.rpartition("/")[2]] = self.body()
        self.reply({})

    def do_POST(self):
        hub, path, body = self.server, urlparse(self.path).path, self.body()
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid token"}, 401)
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization'] or 'tester'}/{asked['name']}"
            is_private = asked.get("private") or asked.get("visibility") == "private"
            if is_private and repo not in hub.repos:
                hub.private.add(repo)
            hub.repos.setdefault(repo, {})
            return self.reply({"url": f"{hub.url}/{repo}"})
        if "/preupload/" in path:
            modes = [
                {
                    "path": file["path"],
                    "uploadMode": "lfs" if file["path"].endswith(".safetensors") else "regular",
                    "shouldIgnore": False,
                }
                for file in json.loads(body)["files"]
            ]
            return self.reply({"files": modes})
        if path.endswith("/objects/batch"):
            objects = [
                entry | {"actions": {"upload": {"href": f"{hub.url}/blobs/{entry['oid']}"}}}
                for entry in json.loads(body)["objects"]
            ]
            return self.reply({"transfer": "basic", "objects": objects})
        if "/commit/" in path:
            return self.commit("/".join(path.split("/")[3:5]), body)
        self.reply({})

    def commit(self, repo, body):
        hub = self.server
        if hub.refuse_commits:
            return self.reply({"error": "Storage limit reached"}, 403)
        is_proposal = "create_pr=1" in self.path
        files = dict(hub.repos[repo]) if is_proposal else hub.repos[repo]
        for line in map(json.loads, body.splitlines()):
            entry = line["value"]
            if line["key"] == "header":
                hub.commits.append(entry | {"is_proposal": is_proposal})
            elif line["key"] == "file":
                files[entry["path"]] = base64.b64decode(entry["content"])
            elif line["key"] == "lfsFile":
                files[entry["path"]] = hub.blobs[entry["oid"]]
            elif line["key"] == "deletedFile":
                del files[entry["path"]]
        commit = hub.commit_of(repo)
        reply = {"commitUrl": f"{hub.url}/{repo}/commit/{commit}", "commitOid": commit}
        self.reply(reply | {"pullRequestUrl": f"{hub.url}/{repo}/discussions/1"})

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))
