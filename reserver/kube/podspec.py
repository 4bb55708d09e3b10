"""A pod spec's size and placement, as the scheduler reads them. Equal inputs give the same object."""

from __future__ import annotations

import sys
from fractions import Fraction
from functools import lru_cache

import msgspec

from reserver.kube import wire
from reserver.model.quantity import parse_quantity, to_amount
from reserver.model.records import HostPort, Placement
from reserver.model.resources import Resources
from reserver.model.selectors import Labels, NodeTerm, Toleration

Amounts = dict[str, Fraction]
_Container = tuple[bytes, bytes, bytes]
"""A container's resources: from its spec, from its status, and as allocated."""

_NULL = b"null"
_SHARED = 16384
"""How many distinct values each cache keeps."""
_LARGEST_SHARED = 4096


def requests_of(spec: wire.PodSpec, status: wire.PodStatus | None = None) -> Resources:
    """The effective requests, with one pod slot. Raises `ValueError` for a bad quantity."""
    actual: dict[str, wire.ContainerStatus] = {}
    infeasible = False
    if status is not None and status.container_statuses:
        actual = {each.name: each for each in status.container_statuses + status.init_container_statuses}
        infeasible = status.resize == "Infeasible" or any(each.reason == "Infeasible" for each in status.conditions)

    def key(container: wire.Container) -> _Container:
        if found := actual.get(container.name):
            return bytes(container.resources), bytes(found.resources), bytes(found.allocated_resources)
        return bytes(container.resources), _NULL, _NULL

    inits = tuple((key(each), each.restart_policy == "Always") for each in spec.init_containers or ())
    return _requests(tuple(map(key, spec.containers)), inits, bytes(spec.resources), bytes(spec.overhead), infeasible)


def placement_of(spec: wire.PodSpec) -> tuple[Placement, str]:
    """The placement, and the one node that it names, if any."""
    ports = tuple(
        (port.protocol, port.host_ip or "0.0.0.0", port.host_port or port.container_port)
        for container in spec.containers + tuple(c for c in spec.init_containers or () if c.restart_policy == "Always")
        for port in container.ports or ()
        if port.host_port or spec.host_network
    )
    raw = bytes(spec.node_selector), bytes(spec.affinity), bytes(spec.tolerations)
    build = _placement if sum(map(len, raw)) <= _LARGEST_SHARED else _placement.__wrapped__
    return build(*raw, ports, bool(spec.scheduling_gates), _unchecked(spec))


def volume_claims_of(spec: wire.PodSpec, pod_name: str) -> tuple[str, ...]:
    return tuple(
        volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else f"{pod_name}-{volume.name}"
        for volume in spec.volumes or ()
        if volume.persistent_volume_claim or volume.ephemeral
    )


def labels_of(raw: msgspec.Raw | bytes) -> Labels:
    data = bytes(raw)
    return _labels(data) if len(data) <= _LARGEST_SHARED else _labels.__wrapped__(data)


@lru_cache(_SHARED)
def allocatable_of(raw: bytes) -> Resources:
    return _rounded(_amounts(msgspec.json.decode(raw, type=wire.Quantities)))


@lru_cache(_SHARED)
def _labels(raw: bytes) -> Labels:
    labels = msgspec.json.decode(raw, type=dict[str, str | None] | None) or {}
    return {sys.intern(key): sys.intern(value or "") for key, value in labels.items()}


@lru_cache(_SHARED)
def _requests(
    containers: tuple[_Container, ...],
    inits: tuple[tuple[_Container, bool], ...],
    pod_level: bytes,
    overhead: bytes,
    infeasible: bool,
) -> Resources:
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container, is_sidecar in inits:
        amounts = _sum(sidecars, _container(container, infeasible))
        peak = _max(peak, amounts)
        if is_sidecar:
            sidecars = amounts
    total = _max(peak, _sum(sidecars, *(_container(container, infeasible) for container in containers)))

    # Pod-level limits stand in for requests only where no container asks for the resource; hugepages always.
    requests, limits = _requirements(pod_level)
    total |= {name: limit for name, limit in limits.items() if name not in total or name.startswith("hugepages-")}
    total |= requests
    overheads = _amounts(msgspec.json.decode(overhead, type=wire.Quantities))
    return _rounded(_sum(total, overheads) | {"pods": Fraction(1)})


def _container(container: _Container, infeasible: bool) -> Amounts:
    """During an in-place resize a container counts at its largest, unless the resize can never happen."""
    spec, status, allocated = container
    requests, limits = _requirements(spec)
    if status == _NULL:
        return limits | requests
    actual = _max(_requirements(status)[0], _amounts(msgspec.json.decode(allocated, type=wire.Quantities)))
    return actual if infeasible else _max(limits | requests, actual)


def _requirements(raw: bytes) -> tuple[Amounts, Amounts]:
    found = msgspec.json.decode(raw, type=wire.Requirements | None) or wire.Requirements()
    return _amounts(found.requests), _amounts(found.limits)


def _amounts(quantities: wire.Quantities) -> Amounts:
    amounts = {name: parse_quantity(str(quantity)) for name, quantity in (quantities or {}).items()}
    for name, amount in amounts.items():
        if amount < 0:
            raise ValueError(f"the amount of {name} is negative")
    # The API server rounds each quantity up to a thousandth when it stores it.
    return {name: Fraction(-(-amount * 1000 // 1), 1000) for name, amount in amounts.items()}


def _sum(*parts: Amounts) -> Amounts:
    return {name: sum((part.get(name, Fraction()) for part in parts), Fraction()) for name in set().union(*parts)}


def _max(first: Amounts, second: Amounts) -> Amounts:
    return {name: max(first.get(name, Fraction()), second.get(name, Fraction())) for name in first | second}


def _rounded(amounts: Amounts) -> Resources:
    return Resources({name: to_amount(name, amount) for name, amount in sorted(amounts.items())})


def _unchecked(spec: wire.PodSpec) -> str:
    if spec.scheduler_name and spec.scheduler_name != "default-scheduler":
        return "it has a scheduler of its own"
    if spec.resource_claims:
        return "it has resource claims"
    if spec.scheduling_group or spec.workload_ref:
        return "it belongs to a scheduling group"
    for spread in spec.topology_spread_constraints or ():
        if spread.when_unsatisfiable == "DoNotSchedule":
            return "it has a hard topology spread"
    for volume in spec.volumes or ():
        if volume.is_disk:
            return "it attaches a disk without a volume claim"
    return ""


@lru_cache(_SHARED)
def _tolerations(raw: bytes) -> tuple[Toleration, ...]:
    return msgspec.json.decode(raw, type=tuple[Toleration, ...] | None) or ()


@lru_cache(_SHARED)
def _affinity(raw: bytes) -> wire.Affinity:
    return msgspec.json.decode(raw, type=wire.Affinity | None) or wire.Affinity()


@lru_cache(_SHARED)
def _placement(
    node_selector: bytes,
    affinity: bytes,
    tolerations: bytes,
    ports: tuple[tuple[str, str, int], ...],
    gated: bool,
    unchecked: str,
) -> tuple[Placement, str]:
    found = _affinity(affinity)
    required = found.node_affinity.required if found.node_affinity else None
    terms = required.node_selector_terms if required else None
    placement = Placement(
        labels_of(node_selector),
        terms,
        _tolerations(tolerations),
        (found.pod_affinity.required if found.pod_affinity else None) or (),
        (found.pod_anti_affinity.required if found.pod_anti_affinity else None) or (),
        tuple(HostPort(*port) for port in ports),
        gated,
        unchecked,
    )
    return placement, _pinned(terms or ())


def _pinned(terms: tuple[NodeTerm, ...]) -> str:
    names = {
        next((each.values[0] for each in term.match_fields or () if each.operator == "In" and each.values), "")
        for term in terms
    }
    return sys.intern(names.pop()) if len(names) == 1 else ""
