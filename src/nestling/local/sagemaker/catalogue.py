"""What is the same for every kind of resource: describing, listing and tagging."""

from collections.abc import Callable
from functools import partial

from nestling.local.messages import Document, invalid
from nestling.local.sagemaker.records import KINDS, Kind, Records
from nestling.local.sagemaker.schema import accept_only

Operation = Callable[[Document], Document]

_PAGING = "SortBy SortOrder NextToken MaxResults"
_DEFAULT_PAGE = 10
_MOST_TAGS = 50


def page(kind: Kind, records: list[Document], request: Document, accepted: str = "") -> Document:
    """Filter, sort and cut a list as the request asks. The caller has applied the `accepted` fields."""
    filters: dict[str, Callable[[Document, Document], bool]] = {
        "CreationTimeAfter": lambda r, q: r["CreationTime"] >= q["CreationTimeAfter"],
        "CreationTimeBefore": lambda r, q: r["CreationTime"] < q["CreationTimeBefore"],
        "LastModifiedTimeAfter": lambda r, q: r["LastModifiedTime"] >= q["LastModifiedTimeAfter"],
        "LastModifiedTimeBefore": lambda r, q: r["LastModifiedTime"] < q["LastModifiedTimeBefore"],
        "NameContains": lambda r, q: q["NameContains"] in _name(kind, r),
        "StatusEquals": lambda r, q: r[kind.status_field] == q["StatusEquals"],
    }
    accept_only(request, " ".join([*filters, _PAGING, accepted]))
    chosen = [
        r for r in records if all(filters[name](r, request) for name in filters.keys() & request.keys())
    ]
    orders: dict[str, Callable[[Document], str | float]] = {
        "Name": partial(_name, kind),
        "Status": lambda record: record[kind.status_field],
        "FinalObjectiveMetricValue": lambda record: record["FinalHyperParameterTuningJobObjectiveMetric"][
            "Value"
        ],
    }
    order = orders.get(request.get("SortBy", ""), lambda record: record["CreationTime"])
    descending = request.get("SortOrder", "Descending") == "Descending"
    chosen.sort(key=lambda record: (order(record), record[kind.arn_field]), reverse=descending)
    # The token names the next record, so that records made in the meantime do not repeat a page.
    arns = [record[kind.arn_field] for record in chosen]
    if (token := request.get("NextToken")) and token not in arns:
        raise invalid("NextToken is not valid for this list. Start again without it.")
    start = arns.index(token) if token else 0
    end = start + request.get("MaxResults", _DEFAULT_PAGE)
    return {kind.list_field: chosen[start:end], "NextToken": arns[end] if end < len(arns) else None}


def _name(kind: Kind, record: Document) -> str:
    return str(record[kind.arn_field].partition("/")[2])


class Catalogue:
    def __init__(self, records: Records) -> None:
        self._records = records

    def operations(self) -> dict[str, Operation]:
        return {
            **{f"Describe{kind.name}": partial(self._describe, kind) for kind in KINDS},
            **{f"List{kind.name}s": partial(self._list, kind) for kind in KINDS},
            "ListTags": lambda request: self._tagged(request)[1],
            "AddTags": self._add_tags,
            "DeleteTags": self._delete_tags,
        }

    def _describe(self, kind: Kind, request: Document) -> Document:
        return self._records.get(kind, request[kind.name_field])

    def _list(self, kind: Kind, request: Document) -> Document:
        return page(kind, self._records.all(kind), request)

    def _tagged(self, request: Document) -> tuple[Kind, Document]:
        arn = request["ResourceArn"]
        for kind in KINDS:
            if arn.startswith(kind.arn("")):
                return kind, {"Tags": [], **self._records.get(kind, arn)}
        raise invalid(f"{arn} is not a resource of this account.")

    def _add_tags(self, request: Document) -> Document:
        with self._records.transaction():
            kind, record = self._tagged(request)
            if "ModelPackageVersion" in record:
                raise invalid("Tags are not supported in Model Package versions. Add them to the group.")
            tags = {tag["Key"]: tag for tag in [*record["Tags"], *request["Tags"]]}
            if len(tags) > _MOST_TAGS:
                raise invalid(f"A resource can have at most {_MOST_TAGS} tags.")
            return self._records.update(kind, request["ResourceArn"], Tags=list(tags.values()))

    def _delete_tags(self, request: Document) -> Document:
        with self._records.transaction():
            kind, record = self._tagged(request)
            kept = [tag for tag in record["Tags"] if tag["Key"] not in request["TagKeys"]]
            return self._records.update(kind, request["ResourceArn"], Tags=kept)
