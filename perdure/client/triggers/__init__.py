"""Triggers: runs that start from webhooks."""

from .shown import Trigger, TriggerDelivery, TriggerTest
from .triggers import Triggers

__all__ = ["Trigger", "TriggerDelivery", "TriggerTest", "Triggers"]
