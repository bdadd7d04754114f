"""The actions in a history that Temporal Cloud bills, by the rules in https://docs.temporal.io/cloud/actions."""

from collections.abc import Iterable

from temporalio.api.history.v1 import HistoryEvent

_ONE_EACH = {
    "workflow_execution_started_event_attributes",
    "workflow_execution_signaled_event_attributes",
    "timer_started_event_attributes",
    "upsert_workflow_search_attributes_event_attributes",
}


def billed_actions(events: Iterable[HistoryEvent]) -> int:
    """For a run with no children. Heartbeats are billed too, but no history holds them."""
    actions, tasks_with_local_activities = 0, set()
    for event in events:
        marker = event.marker_recorded_event_attributes
        if marker.marker_name == "core_local_activity":
            tasks_with_local_activities.add(marker.workflow_task_completed_event_id)
        actions += event.activity_task_started_event_attributes.attempt + (event.WhichOneof("attributes") in _ONE_EACH)
    return actions + len(tasks_with_local_activities)
