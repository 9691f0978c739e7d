from types import SimpleNamespace

import optroute
from optroute.families.serving import ServingGuide, ServingOnTensorRT
from optroute.space import Knob, Space
from tests.support import scripted_gpu
from tests.support.in_process import QUICK
from tests.support.scripted_load import with_scripted_times
from tests.support.triton import profile_chosen, read_config

BATCH, STREAMS = "serve:batch", "serve:streams"


def space_of(batches, streams):
    return Space([*ServingOnTensorRT.create(None, batches, streams).knobs, Knob("other", [0, 1, 2])])


def test_a_large_grid_starts_with_each_knob_alone_and_climbs_from_the_best_pair():
    space, guide = space_of([1, 2, 4, 8, 16, 32], [1, 2, 3, 4, 8]), ServingGuide()
    assert len(list(guide.first(space))) == 6 + 5 - 1
    best = {BATCH: 32, STREAMS: 3, "other": 0}
    routes = [best, {**space.default, "other": 1}, space.default, {**space.default, "other": 2}]
    trials = [SimpleNamespace(route=route, costs=(cost,)) for cost, route in enumerate(routes)]
    around = [{BATCH: batch, STREAMS: streams, "other": 0} for batch in (16, 32) for streams in (2, 3, 4)]
    assert list(guide.further(space, trials)) == [{**best, "other": 1}, *around]
    assert guide.amended(routes[-1], trials) == {**best, "other": 2}


def test_an_engine_is_built_for_its_batch_and_not_for_its_streams_and_is_exported_so(tmp_path, monkeypatch):
    scripted_gpu.ScriptedGpu.install(monkeypatch)
    with_scripted_times(monkeypatch)
    scripted_gpu.write_model(tmp_path / "model.onnx", batch="n")
    given = {"backend": "tensorrt", "trials": 4, "batches": "1,8", "streams": "1,2", "pin": {"profile:exact:1x4": True}}
    result = optroute.tune(tmp_path / "model.onnx", tmp_path / "study", shapes="2x4", profiles=2, **{**QUICK, **given})
    built = sorted(trial.route[BATCH] for trial in result.trials if trial.build_seconds)
    assert (built, result.best.route[BATCH], result.best.route[STREAMS]) == ([1, 8], 8, 2)
    general, exact = profiles = result.record["deploy"]["profiles"]
    assert (general["min"], general["max"], exact["opt"]) == ({"x": [1, 4]}, {"x": [8, 4]}, {"x": [8, 4]})
    config = read_config(optroute.export(result.folder, out=tmp_path / "repository").config.parent)
    assert (config.max_batch_size, config.instance_group[0].count) == (8, 2)
    assert [profile_chosen(config, profiles, {"x": (rows, 4)}) for rows in (8, 3)] == [1, 0]
