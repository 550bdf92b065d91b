"""The configurations that can't be run here, against their schemas."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

from raykb.serving.router import application

FOLDER = Path(__file__).parents[2] / "cluster"


def load(name):
    return yaml.safe_load((FOLDER / name).read_text())


def test_the_vm_launcher_configuration():
    schema = Path(ray.__file__).parent / "autoscaler/ray-schema.json"
    jsonschema.validate(load("aws.yaml"), json.loads(schema.read_text()))


def test_the_serve_configuration_inside_the_rayservice():
    config = yaml.safe_load(load("kuberay/service.yaml")["spec"]["serveConfigV2"])
    [app] = ServeDeploySchema.model_validate(config).applications
    assert app.import_path == f"{application.__module__}:{application.__name__}"
    assert application(app.args)


def without_unknown_fields(schema):
    if "properties" in schema:
        properties = {name: without_unknown_fields(s) for name, s in schema["properties"].items()}
        return schema | {"properties": properties, "additionalProperties": False}
    return schema | (
        {"items": without_unknown_fields(schema["items"])} if "items" in schema else {}
    )


@pytest.mark.parametrize("name", ["cluster", "job", "service"])
def test_the_kuberay_manifests(name):
    if not (folder := os.environ.get("KUBERAY_CRDS")):
        pytest.skip("KUBERAY_CRDS does not name KubeRay's ray-operator/config/crd/bases")
    definition = yaml.safe_load(Path(folder, f"ray.io_ray{name}s.yaml").read_text())
    [version] = (each for each in definition["spec"]["versions"] if each["name"] == "v1")
    schema = without_unknown_fields(version["schema"]["openAPIV3Schema"])
    jsonschema.validate(load(f"kuberay/{name}.yaml"), schema)
