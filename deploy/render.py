"""Writes the files under deploy/ that are derived from others.

    python deploy/render.py            rewrite them
    python deploy/render.py --check    change nothing, and exit with 1 if any is out of date

reserver.yaml comes from the chart. The chart's copies of alerts.yaml and dashboard.json come from the files next to
this script, because a chart cannot read outside its own folder.
"""

import argparse
import asyncio
import re
import subprocess
import sys
from pathlib import Path

import yaml

from reserver.sandbox import binaries
from reserver.sandbox.errors import SandboxError

DEPLOY = Path(__file__).resolve().parent
CHART = DEPLOY / "helm" / "reserver"
COPIED = ("alerts.yaml", "dashboard.json")
NAMESPACE = "reserver-system"
OLDEST_KUBERNETES = "1.29.0"

# What a pod needs comes before the Deployment. Fixing the order also makes it independent of Helm's version.
ORDER = (
    "PriorityClass",
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "PodDisruptionBudget",
    "Deployment",
)

HEAD = f"""\
# Rendered from deploy/helm/reserver by deploy/render.py. Do not edit.
# No image is published: docs/install.md shows how to build one and put its name in.
apiVersion: v1
kind: Namespace
metadata:
  name: {NAMESPACE}
  labels:
    app.kubernetes.io/name: reserver
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/audit: restricted
    pod-security.kubernetes.io/warn: restricted
"""

_HELM_LINES = re.compile(r"^(# Source: .*| *app\.kubernetes\.io/managed-by: Helm)\n", re.MULTILINE)


def manifest(helm: Path) -> str:
    """The chart with its default values, behind its Namespace, without hooks and without Helm's marks."""
    command = [str(helm), "template", "reserver", str(CHART), "--namespace", NAMESPACE, "--no-hooks"]
    rendered = subprocess.run(
        [*command, "--kube-version", OLDEST_KUBERNETES], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    parts = re.split(r"^---\n", _HELM_LINES.sub("", rendered), flags=re.MULTILINE)
    documents = sorted((part.strip() + "\n" for part in parts if part.strip()), key=_position)
    return "---\n".join([HEAD, *documents])


def _position(document: str) -> tuple[int, str]:
    parsed = yaml.safe_load(document)
    return ORDER.index(parsed["kind"]), parsed["metadata"]["name"]


def derived(helm: Path) -> dict[Path, str]:
    """Each derived file, with the text that it should have."""
    copies = {CHART / "files" / name: (DEPLOY / name).read_text() for name in COPIED}
    return {DEPLOY / "reserver.yaml": manifest(helm), **copies}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="only report files that are out of date")
    parser.add_argument("--helm", type=Path, help="the helm to use (default: the one that the sandbox installs)")
    options = parser.parse_args()

    try:
        wanted = derived(options.helm or asyncio.run(binaries.helm()))
    except (SandboxError, OSError, subprocess.CalledProcessError) as error:
        print(f"cannot render: {error}", file=sys.stderr)
        return 1
    stale = {path: text for path, text in wanted.items() if not path.exists() or path.read_text() != text}
    for path, text in stale.items():
        name = path.relative_to(DEPLOY.parent)
        if options.check:
            print(f"{name} is out of date: run python deploy/render.py", file=sys.stderr)
        else:
            path.write_text(text)
            print(f"wrote {name}")
    return 1 if options.check and stale else 0


if __name__ == "__main__":
    sys.exit(main())
