from nestling.core.gate.rules import check_costs as by_cost, describe_policy as in_words, guarantee_refusal as refusal
from nestling.core.wording import constant_answer as constant, format_cost as amount, format_percent as share

__all__ = ["amount", "by_cost", "constant", "in_words", "refusal", "share"]
