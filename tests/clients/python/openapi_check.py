"""Checks an OpenAPI description, and real requests and answers against it.

Standard input is {"description": ..., "exchanges": [{"route", "body", "status", "answer"}]}.
"""

import json
import sys

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate


def forbid_unknown_fields(schemas):
    """So that an answer cannot have a field that the description lacks."""
    for schema in schemas.values():
        if "properties" in schema:
            schema.setdefault("unevaluatedProperties", False)


def main():
    given = json.load(sys.stdin)
    description = given["description"]
    validate(description)
    components = description["components"]
    forbid_unknown_fields(components["schemas"])

    def check(route, value, described):
        content = described["content"]
        if route == "GET /api/v1/openapi.json" and "*/*" in content:
            return
        schema = {**content["application/json"]["schema"], "components": components}
        for error in Draft202012Validator(schema).iter_errors(value):
            sys.exit(f"{route}: {error}")

    for exchange in given["exchanges"]:
        route = exchange["route"]
        method, path = route.split(" ")
        operation = description["paths"][path][method.lower()]
        responses = operation["responses"]
        response = responses.get(str(exchange["status"]), responses["default"])
        check(route, exchange["answer"], response)
        if exchange["body"] is not None:
            check(route, exchange["body"], operation["requestBody"])
    print(len(given["exchanges"]), "exchanges fit")


if __name__ == "__main__":
    main()
