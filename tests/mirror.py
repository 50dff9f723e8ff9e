"""A loopback server with the layouts and paging of the Camelyon bucket and of the GDC's API."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def md5(content):
    return hashlib.md5(content).hexdigest()


class Mirror:
    def __init__(self):
        self.objects, self.files, self.cases = {}, [], []
        self.faults = {}  # by path: what goes wrong with each next request
        self.requests = []

    def add_camelyon(self, name, files):
        listed = "".join(f"{md5(content)} *{key}\n" for key, content in files.items())
        self.objects |= {
            f"{name}/{key}": content for key, content in (files | {"checksums.md5": listed.encode()}).items()
        }

    def add_tcga(self, project, file_id, name, content, diagnoses=()):
        self.objects[f"data/{file_id}"] = content
        fields = {"file_id": file_id, "file_name": name, "file_size": len(content), "md5sum": md5(content)}
        where = {"cases.project.project_id": project, "data_format": "SVS", "access": "open"}
        self.files.append(
            (where | {"experimental_strategy": "Diagnostic Slide" if "-DX" in name else "Tissue Slide"}, fields)
        )
        case = {"submitter_id": name[:12], "project": {"project_id": project}, "diagnoses": list(diagnoses)}
        if all(known["submitter_id"] != name[:12] for _, known in self.cases):
            self.cases.append(({"project.project_id": project}, case))

    def answer(self, path, query):
        if path == "":
            assert query["list-type"] == "2"
            keys = sorted(key for key in self.objects if key.startswith(query["prefix"]))
            start = int(query.get("continuation-token", "0+").rstrip("+"))
            items = [
                f"<Contents><Key>{key}</Key><Size>{len(self.objects[key])}</Size></Contents>"
                for key in keys[start : start + 100]
            ]
            items += [f"<NextContinuationToken>{start + 100}+</NextContinuationToken>"] * (start + 100 < len(keys))
            return f'<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{"".join(items)}</ListBucketResult>'.encode()
        if path in ("files", "cases"):
            clauses = [clause["content"] for clause in json.loads(query["filters"])["content"]]
            hits = [
                hit
                for where, hit in getattr(self, path)
                if all(where[each["field"]] in each["value"] for each in clauses)
            ]
            hits.sort(key=lambda hit: hit[query["sort"].removesuffix(":asc")])
            page = hits[int(query["from"]) :][: min(int(query["size"]), 300)]
            return json.dumps({"data": {"hits": page, "pagination": {"count": len(page), "total": len(hits)}}}).encode()
        return self.objects.get(path)

    @contextmanager
    def serving(self):
        mirror = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                path, asked = url.path[1:], re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
                if "Range" in self.headers and not asked:
                    return self.send_error(400, "Only closed ranges")
                start, end = (int(asked[1]), int(asked[2]) + 1) if asked else (0, None)
                mirror.requests.append((path, start))
                fault = mirror.faults[path].pop(0) if mirror.faults.get(path) else None
                body = mirror.answer(path, dict(parse_qsl(url.query)))
                if body is None or isinstance(fault, int):
                    return self.send_error(fault or 404)
                if fault == "ignore range":
                    start, end = 0, None
                end = start + 1000 if fault == "short range" else end
                body = bytes(len(body)) if fault == "garble" else body[start:end]
                self.send_response(206 if start else 200)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                return self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()
