"""A stand-in for the KubeRay operator, as far as a head pod goes.

It follows the operator's `reconcilePods`: heads are found by label alone, a new one is made only when no head object
is left, a head that ended is deleted, and suspension deletes all pods. As in `BuildAutoscalerContainer`, autoscaling
adds a sidecar that the template lacks.
"""

import asyncio
import copy
from contextlib import asynccontextmanager
from pathlib import Path

import yaml

from reserver.kube.errors import ApiError
from reserver.sandbox import manifests as m

PUBLIC = Path(__file__).parents[3] / "shared" / "manifests"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SIDECAR = {"cpu": "500m", "memory": "512Mi"}


def public_documents(name):
    return [each for each in yaml.load_all((PUBLIC / name).read_text(), _LOADER) if each]


def definition():
    """KubeRay's own CRD where a copy is at hand, and else one that accepts any spec."""
    if PUBLIC.is_dir():
        return public_documents("crd-ray.io_rayclusters.yaml")[0]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "rayclusters.ray.io"},
        "spec": {
            "group": "ray.io",
            "scope": "Namespaced",
            "names": {"kind": "RayCluster", "plural": "rayclusters"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def raycluster(name, annotations, workers=(), **options):
    def template(**options):
        return {"spec": m.template(name, **options)["spec"]}

    groups = [
        {"groupName": group, "replicas": replicas, "minReplicas": 0, "maxReplicas": 99, "template": template(cpu=cpu)}
        for group, replicas, cpu in workers
    ]
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "enableInTreeAutoscaling": True,
            "headGroupSpec": {"template": template(**options)},
            "workerGroupSpecs": groups,
        },
    }


def head_pod(cluster):
    name, spec = cluster["metadata"]["name"], cluster["spec"]
    pod_spec = copy.deepcopy(spec["headGroupSpec"]["template"]["spec"])
    if spec.get("enableInTreeAutoscaling"):
        resources = spec.get("autoscalerOptions", {}).get("resources") or {"requests": _SIDECAR, "limits": _SIDECAR}
        pod_spec["containers"].append({"name": "autoscaler", "image": m.PAUSE_IMAGE, "resources": resources})
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": name, "uid": cluster["metadata"]["uid"]}
    labels = {"app": name, "ray.io/cluster": name, "ray.io/node-type": "head", "ray.io/group": "headgroup"}
    metadata = {"generateName": f"{name}-head-", "labels": labels, "ownerReferences": [owner | {"controller": True}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}


@asynccontextmanager
async def installed(scene):
    """The CRD, for as long as the block runs."""
    await scene.api.create(definition())

    async def served():
        try:
            return await scene.api.client.request("GET", "/apis/ray.io/v1/rayclusters")
        except ApiError:
            return None

    async def gone():
        return not await scene.api.find("CustomResourceDefinition", "rayclusters.ray.io")

    try:
        await scene.until(served, "RayClusters to be served")
        yield
    finally:
        await scene.api.delete("CustomResourceDefinition", "rayclusters.ray.io")
        await scene.until(gone, "the CRD to go")


@asynccontextmanager
async def operator(scene):
    async def reconcile():
        while True:
            for cluster in await scene.api.list("RayCluster"):
                selector = f"ray.io/cluster={cluster['metadata']['name']},ray.io/node-type=head"
                heads = await scene.api.list("Pod", labels=selector)
                suspended = cluster["spec"].get("suspend")
                for head in heads:
                    ended = head["status"]["phase"] in ("Failed", "Succeeded")
                    if (suspended or ended) and "deletionTimestamp" not in head["metadata"]:
                        await scene.api.delete("Pod", head["metadata"]["name"])
                if not heads and not suspended:
                    await scene.api.create(head_pod(cluster))
            await asyncio.sleep(0.1)

    task = asyncio.create_task(reconcile())
    try:
        yield
    finally:
        if task.done():
            task.result()
        task.cancel()
        await asyncio.wait([task])
