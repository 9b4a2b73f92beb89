"""When a job has enough devices to go on, how long it waits for them, and when it gives up."""

from fleetfit.common.errors import FleetfitError
from fleetfit.common.units import some_of
from fleetfit.coordinator import assembly
from fleetfit.coordinator.checkpoint import Checkpoint
from fleetfit.coordinator.exchange import OutOfTimeError
from fleetfit.coordinator.job_log import JobLog
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.roster import RETURN_SECONDS
from fleetfit.coordinator.services import Services
from fleetfit.coordinator.training.context import Steps

_FIRST_DEVICE_SECONDS = 5.0
_PAUSE_SECONDS = 600.0  # below --min-devices


class Muster:
    def __init__(
        self, services: Services, members: Members, job_log: JobLog, resumed: Checkpoint | None
    ) -> None:
        self._services = services
        self._node = services.node
        self._members = members
        self._log = job_log
        self._options = job_log.state.options
        self._fresh = resumed is None  # then someone is watching, and wants to hear soon of an empty fleet
        self.wait_for(set(resumed.present if resumed else ()))

    def wait_for(self, names: set[str]) -> None:
        """Gives these devices a while to return."""
        self._awaited = names
        self._awaited_until = self._node.now + min(RETURN_SECONDS, (self._log.ends_at - self._node.now) / 2)

    def assemble(self) -> Steps[None]:
        """Ends when enough devices are present and surveyed."""
        members, since = self._members, self._node.now
        while True:
            if self._node.now >= self._log.training_ends_at:
                raise OutOfTimeError
            members.drop_the_gone()
            newcomers = members.newcomers(urgently=True)
            available = {*members.present, *newcomers}
            if lack := self._lack(available):
                self._give_up_if_hopeless(len(available), self._node.now - since)
                self._log.enter("waiting", f"waiting for {lack}")
                yield None
                continue
            if newcomers:
                yield from self._survey(any(state.share_rows for state in newcomers.values()))
            # Devices that came meanwhile join a little later, or a restless fleet might never start.
            if not self._lack(set(members.present)):
                self._fresh, self._awaited = False, set()
                return

    def _lack(self, available: set[str]) -> str | None:
        if self._node.now >= self._awaited_until:
            self._awaited = set()
        if awaited := self._awaited - available - self._members.faults.keys():
            return some_of(sorted(awaited))
        if not available or len(available | self._members.too_small) < self._options.min_devices:
            return f"devices: {len(available)} of {self._options.min_devices}"
        return None

    def _survey(self, rows_may_move: bool) -> Steps[None]:
        if self._fresh and (rows_may_move or self._options.deadline):
            self._log.enter("waiting", "measuring the devices")
            yield from assembly.await_measurements(self._services, self._members)
        newcomers = self._members.newcomers(urgently=True)
        self._members.expected |= {name for name, state in newcomers.items() if state.rows != 0}
        self._log.begin()
        self._log.enter("surveying")
        self._log.save(joining=[*newcomers, *self._awaited])
        job, limits = self._log.state.job, self._log.row_limits
        yield from assembly.survey(self._members, job, self._options, limits, self._log.training_ends_at)

    def _give_up_if_hopeless(self, available: int, waited: float) -> None:
        needed, faults = self._options.min_devices, self._members.faults
        none_to_wait_for = (faults or self._members.too_small) and self._members.expected <= faults.keys()
        if (
            needed == 1
            and not self._awaited
            and (none_to_wait_for or (self._fresh and waited >= _FIRST_DEVICE_SECONDS))
        ):
            raise assembly.no_devices(self._members, self._options)
        if not self._awaited and waited >= (RETURN_SECONDS if needed == 1 or faults else _PAUSE_SECONDS):
            why = "".join(f"; {name}: {fault}" for name, fault in sorted(faults.items())[:1])
            raise FleetfitError(
                f"too few devices: {available} of the {needed} needed after {waited:.0f} s{why}. "
                "Bring them back or lower --min-devices, and train again"
            )
