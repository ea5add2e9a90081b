"""A fake of S3 on loopback that counts requests and bytes, and can delay them.

It keeps one bucket in memory and checks no signature.
"""

import asyncio
import contextlib
import hashlib
import json
import sys
import urllib.request
from bisect import bisect_left, bisect_right
from collections import Counter
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from aiohttp import web

from tests import services

_DATE = "Mon, 05 Jan 2026 10:00:00 GMT"


class FakeS3:
    def __init__(self, delay):
        self.delay, self.objects, self.uploads, self.names = delay, {}, {}, None
        self.log = {"requests": Counter(), "sent": Counter(), "signers": Counter(), "most at once": 0}
        self.under_way = 0

    async def handle(self, request):
        body, key = await request.read(), unquote(request.raw_path.partition("?")[0])[len("/bucket/") :]
        if request.path == "/log":
            answer, self.log = web.json_response(self.log), FakeS3(0).log
            self.delay = float(request.query.get("delay", self.delay))
            for copy, original in json.loads(body).items():
                self.objects[copy[len("s3://bucket/") :]] = self.objects[original[len("s3://bucket/") :]]
                self.names = None
            return answer
        self.under_way += 1
        self.log["most at once"] = max(self.log["most at once"], self.under_way)
        await asyncio.sleep(self.delay)
        self.under_way -= 1
        kind = "LIST" if "list-type" in request.query else request.method
        self.log["requests"][kind] += 1
        signer = request.headers.get("Authorization", "").partition("Credential=")[2].partition("/")[0]
        self.log["signers"][signer] += 1
        return getattr(self, kind.lower())(request, key, body)

    def head(self, request, key, _):
        if key not in self.objects:
            return failure(404, "NoSuchKey")
        data, tag = self.objects[key]
        return web.Response(headers={"Content-Length": str(len(data)), "ETag": tag, "Last-Modified": _DATE})

    def get(self, request, key, _):
        if key not in self.objects:
            return failure(404, "NoSuchKey")
        data = self.objects[key][0][request.http_range]
        if "Range" in request.headers and not data:
            return failure(416, "InvalidRange")
        self.log["sent"][key] += len(data)
        return web.Response(body=data, status=206 if "Range" in request.headers else 200)

    def put(self, request, key, body):
        tag = f'"{hashlib.md5(body).hexdigest()}"'
        if "partNumber" in request.query:
            self.uploads[key][int(request.query["partNumber"])] = body
        elif "If-None-Match" in request.headers and key in self.objects:
            return failure(412, "PreconditionFailed")
        else:
            self.objects[key], self.names = (body, tag), None
        return web.Response(headers={"ETag": tag})

    def post(self, request, key, body):
        if "uploads" in request.query:
            self.uploads[key] = {}
            return xml("InitiateMultipartUploadResult", "<UploadId>1</UploadId>")
        if "uploadId" in request.query:
            whole = b"".join(part for _, part in sorted(self.uploads.pop(key).items()))
            answer = self.put(request, key, whole)
            return xml("CompleteMultipartUploadResult", "") if answer.status == 200 else answer
        for each in ElementTree.fromstring(body).iterfind(".//{*}Key"):
            self.delete(request, each.text, b"")
        return xml("DeleteResult", "")

    def delete(self, request, key, _):
        if "uploadId" not in request.query and self.objects.pop(key, None):
            self.names = None
        return web.Response(status=204)

    def list(self, request, *_):
        query, found = request.query, []
        names = self.names = self.names or sorted(self.objects)
        prefix, last = query.get("prefix", ""), unquote(query.get("continuation-token", ""))
        place = bisect_right(names, last) if last else bisect_left(names, prefix)
        while place < len(names) and (last := names[place]).startswith(prefix):
            name, slash, _ = last[len(prefix) :].partition(query.get("delimiter") or "\0")
            if slash:
                found.append(f"<CommonPrefixes><Prefix>{quote(prefix + name)}/</Prefix></CommonPrefixes>")
                last = f"{prefix}{name}/\U0010ffff"
            else:
                data, tag = self.objects[last]
                found.append(
                    f"<Contents><Key>{quote(last)}</Key><Size>{len(data)}</Size><ETag>{tag}</ETag>"
                    "<LastModified>2026-01-05T10:00:00.000Z</LastModified></Contents>"
                )
            place = bisect_right(names, last)
            if len(found) == int(query.get("max-keys", 1000)):
                token = f"<NextContinuationToken>{quote(last)}</NextContinuationToken>"
                found.append(f"<IsTruncated>true</IsTruncated>{token}")
                break
        return xml("ListBucketResult", "".join(["<EncodingType>url</EncodingType>", *found]))


def xml(root, content, status=200):
    return web.Response(text=f"<{root}>{content}</{root}>", status=status, content_type="application/xml")


def failure(status, code):
    return xml("Error", f"<Code>{code}</Code><Message>{code}</Message>", status)


@contextlib.contextmanager
def running():
    """Yields Beam's options for the fake, and a function that gives its log since the last call."""
    (port,) = services.free_ports(1)

    def log(delay=0, copies=None):
        """Later requests take `delay` seconds. Each path of `copies` gets the content of the one it names."""
        body = json.dumps(copies or {}).encode()
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/log?delay={delay}", body) as answer:
            return json.load(answer)

    with services.server([sys.executable, "-m", "tests.fake_s3", port], port, cwd=services.ROOT):
        yield {"s3_endpoint_url": f"http://127.0.0.1:{port}", **services.S3_KEYS}, log


if __name__ == "__main__":
    application = web.Application(client_max_size=2**30)
    application.router.add_route("*", "/{path:.*}", FakeS3(0).handle)
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), access_log=None)
