"""What Prometheus sees. Labels are bounded by the tasks, and no score or money is shown."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fedinspect_gateway.events import Score
from fedinspect_gateway.rounds import owed
from fedinspect_gateway.tasks import Tasks


class Metrics(Collector):
    def __init__(self, tasks: Tasks) -> None:
        self.tasks = tasks
        self.registry = CollectorRegistry()
        self.updates = self._counter("updates", "Updates received.", "task", "result")
        self.update_bytes = self._counter("update_bytes", "Size of accepted updates.", "task")
        self.feedback = self._counter("feedback_records", "Feedback entered.", "task", "outcome")
        self.dropped = self._counter("feedback_dropped", "Batches with no valid signature.")
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"fedinspect_{name}", meaning, labels, registry=self.registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"fedinspect_{name}", meaning, labels=["task", *labels])

        phase = gauge("task_phase", "1 for the phase that the task is in.", "phase")
        completed = gauge("rounds_completed", "Rounds that have been aggregated.")
        backlog = gauge("scoring_backlog_rounds", "Rounds that wait to be scored.")
        quality = gauge("model_ap50_ratio", "AP50 of the latest model on the held-out photos.")
        companies = gauge("companies", "Companies in each state.", "state")
        failing = gauge("failing_jobs", "Jobs that failed and wait for another try.")
        setbacks = gauge(
            "setback_rounds", "Rounds whose aggregate was far worse than it should be."
        )
        for name, runner in self.tasks.runners.items():
            status = runner.status()
            phase.add_metric([name, status.phase], 1)
            completed.add_metric([name], len(status.quality))
            backlog.add_metric([name], sum(isinstance(job, Score) for job in owed(runner.state)))
            failing.add_metric([name], len(runner.troubles))
            setbacks.add_metric([name], sum(bool(each.setback) for each in runner.state.rounds))
            if status.quality:
                quality.add_metric([name], status.quality[-1])
            states = [company.state for company in status.companies.values()]
            for state in sorted(set(states)):
                companies.add_metric([name, state], states.count(state))
        yield from (phase, completed, backlog, quality, companies, failing, setbacks)
