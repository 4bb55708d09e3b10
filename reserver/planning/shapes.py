"""Where pause pods may run: pinned to one node, or wherever their owner could."""

from __future__ import annotations

from msgspec.structs import replace

from reserver.model.actions import Shape
from reserver.model.records import Node, Placement
from reserver.model.selectors import PodTerm, Taint, Toleration, only_node
from reserver.model.settings import Settings
from reserver.planning.cluster import Cluster
from reserver.planning.phases import is_lasting, is_windows, lasting_taints


def pinned_shape(node: Node, priority_class: str, settings: Settings) -> Shape:
    """Tolerates what the node carries today, but no cordon and no autoscaler's farewell."""
    keys = sorted({taint.key for taint in lasting_taints(node, settings) if taint.effect == "NoSchedule"})
    tolerations = (*(Toleration(key, "Exists") for key in keys), Toleration(operator="Exists", effect="NoExecute"))
    placement = Placement(node_terms=only_node(node.name), tolerations=tolerations + _startup_toleration(settings))
    return Shape(placement, priority_class, is_windows(node))


def portable(placement: Placement, namespace: str, cluster: Cluster, settings: Settings) -> Placement:
    """The part of an owner's placement that a pause pod can carry without repelling anyone.

    It tolerates no node that is closed, so a toleration of everything becomes one of each taint that lasts.
    """
    tolerations: list[Toleration] = []
    for each in placement.tolerations:
        keys = [each.key] if each.key else sorted(cluster.taint_keys)
        tolerations += (replace(each, key=key) for key in keys if is_lasting(Taint(key), settings))
    carried = (*tolerations, *_startup_toleration(settings))
    return Placement(placement.node_selector, placement.node_terms, carried, seen_from(namespace, placement.affinity))


def seen_from(namespace: str, terms: tuple[PodTerm, ...]) -> tuple[PodTerm, ...]:
    """Terms that mean in reserver's namespace what they meant in `namespace`."""
    return tuple(
        term if term.namespaces or term.namespace_selector else replace(term, namespaces=(namespace,)) for term in terms
    )


def _startup_toleration(settings: Settings) -> tuple[Toleration, ...]:
    return (Toleration(settings.startup_taint, "Exists"),) if settings.startup_taint else ()
