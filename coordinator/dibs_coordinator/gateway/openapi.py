"""`/v1/openapi.json`, made from the routes and from the types that their handlers take and give."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from aiohttp import web
from msgspec import json

from dibs_coordinator.gateway.changes import KeyedIds
from dibs_coordinator.gateway.guard import Role, Route
from dibs_coordinator.gateway.http import Call, Signature
from dibs_shared import VERSION, api
from dibs_shared.errors import BY_NAME
from dibs_shared.options import Option
from dibs_shared.settings import POLICY_OPTIONS
from dibs_shared.spec import OPTIONS

ROUTES = web.AppKey("routes", tuple[Route, ...])
Schema = dict[str, Any]

_ABOUT = (
    "The API of a dibs cluster. Sizes are bytes, times are seconds, and moments are seconds since 1970. Bodies may "
    "also be msgpack, with the Content-Type application/msgpack. On the Unix socket no token is needed."
)
_PARTS = {"id": "A job's id, such as 12; or a task's, such as 12.3.", "name": "Its name."}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Sent again within a day with the same key, the request is not carried out again.",
    "schema": {"type": "string", "maxLength": 200},
}
_LINK = {"Link": {"description": 'With rel="next", unless this page is the last.', "schema": {"type": "string"}}}


async def serve(call: Call) -> web.Response:
    return web.Response(body=_encoded(call.request.app[ROUTES]), content_type="application/json")


@cache
def _encoded(routes: tuple[Route, ...]) -> bytes:
    return json.encode(describe([route for route in routes if route.summary]))


def describe(routes: Sequence[Route]) -> Schema:
    signatures = [Signature.of(route.handle) for route in routes]
    kinds = [api.Problem, *dict.fromkeys(kind for signature in signatures for kind in signature if kind)]
    found, components = json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas, paths = dict(zip(kinds, found, strict=True)), dict[str, Schema]()
    queries = {one.query: _name(schemas[one.query]) for one in signatures if one.query}
    for route, signature in zip(routes, signatures, strict=True):
        fields = components[queries[signature.query]]["properties"] if signature.query else {}
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, signature, schemas, fields)
    for name, options in (("JobSpec", OPTIONS), ("Policy", POLICY_OPTIONS)):
        for field, schema in components[name]["properties"].items():
            schema |= _about(options[field]) if field in options else {}
    components["Problem"]["properties"]["error"]["examples"] = list(BY_NAME)
    return {
        "openapi": "3.1.0",
        "info": {"title": "dibs", "version": VERSION, "description": _ABOUT},
        "servers": [{"url": "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": {name: schema for name, schema in components.items() if name not in queries.values()},
            "responses": {"Problem": {"description": "Any error.", "content": _as_json(schemas[api.Problem])}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, signature: Signature, schemas: dict[Any, Schema], fields: Schema) -> Schema:
    words = re.findall("[a-z0-9]+", route.path.removeprefix("/v1").replace("{", "by/"))
    parameters = [
        {"name": name, "in": "path", "required": True, "description": _PARTS[name], "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    parameters += [{"name": name, "in": "query", "explode": False, "schema": schema} for name, schema in fields.items()]
    done: Schema = {"description": "Done."}
    done |= {"content": _as_json(schemas[signature.reply])} if signature.reply else {"content": {route.content: {}}}
    done |= {"headers": _LINK} if "after" in fields else {}
    operation: Schema = {
        "operationId": "_".join([route.method.lower(), *words]),
        "tags": words[:1],
        "summary": route.summary,
        "description": f"For {route.role.value}{', and admins' * (route.role is Role.OWNER)}.",
        "parameters": parameters + [_KEY] * (signature.reply == KeyedIds),
        "responses": {"200": done, "default": {"$ref": "#/components/responses/Problem"}},
    }
    if route.role is Role.ANYONE:
        operation["security"] = []
    if signature.body:
        body = schemas[signature.body]
        if route.options:
            options = {"type": "object", "properties": {name: _about(option) for name, option in route.options}}
            body = {"allOf": [body, {"type": "object", "properties": {"options": options}}]}
        operation["requestBody"] = {"required": True, "content": _as_json(body)}
    return operation


def _name(reference: Schema) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _about(option: Option) -> Schema:
    return {"description": option.help}


def _as_json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
