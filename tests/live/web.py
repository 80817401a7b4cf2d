"""What `dibs web --json` gives, used as a script would use it."""

import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class Web:
    def __init__(self, url, token, link):
        self.url, self.token, self.link = url, token, link

    def ask(self, path, body=None, **headers):
        """The status and the body."""
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        request = urllib.request.Request(self.url + path, None if body is None else json.dumps(body).encode(), headers)
        try:
            with _open(request) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()

    def get(self, path):
        status, body = self.ask(path, **{"Cache-Control": "no-cache"})
        assert status == 200, body
        return json.loads(body)

    def metrics(self):
        """By name and labels' values, the latter in the order of the labels' names."""
        families = text_string_to_metric_families(self.ask("/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples)
        return {(one.name, *(value for _, value in sorted(one.labels.items()))): one.value for one in samples}
