"""The DynamoDB table that indexes runs."""

import operator
import re

from tests.simulation.aws.session import refusal

_COMPARISONS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, "<>": operator.ne}


class Table:
    def __init__(self):
        self.items = {}

    def put_item(self, TableName, Item, **condition):
        _require(self.items.get(_key(Item), {}), **condition)
        self.items[_key(Item)] = Item
        return {}

    def delete_item(self, TableName, Key, **condition):
        _require(self.items.get(_key(Key), {}), **condition)
        self.items.pop(_key(Key), None)
        return {}

    def query(self, TableName, KeyConditionExpression, ScanIndexForward=True, ConsistentRead=False, **terms):
        items = (item for _, item in sorted(self.items.items(), reverse=not ScanIndexForward))
        return {"Items": [item for item in items if _holds(KeyConditionExpression, item, **terms)]}


def _key(item):
    return item["project"]["S"], item["position"]["S"]


def _require(item, ConditionExpression=None, **terms):
    if ConditionExpression and not _holds(ConditionExpression, item, **terms):
        raise refusal("ConditionalCheckFailedException")


def _holds(expression, item, ExpressionAttributeNames=None, ExpressionAttributeValues=None):
    def value(word):
        typed = (item | (ExpressionAttributeValues or {})).get(
            (ExpressionAttributeNames or {}).get(word, word)
        )
        return typed and (float(typed["N"]) if "N" in typed else typed["S"])

    def test(clause):
        if existence := re.fullmatch(r"attribute_(not_)?exists\((.+)\)", clause):
            return (value(existence[2]) is None) == bool(existence[1])
        left, comparison, right = clause.split()
        return value(left) is not None and _COMPARISONS[comparison](value(left), value(right))

    return any(all(map(test, option.split(" AND "))) for option in expression.split(" OR "))
