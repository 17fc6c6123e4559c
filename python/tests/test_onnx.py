import sys

import numpy as np
import pytest

import tilewright
import tilewright.onnx

onnx = pytest.importorskip("onnx")
pytest.importorskip("torch_mlir")

WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) - 5


@pytest.fixture
def convert(tmp_path, monkeypatch):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        dense (float[batch, 4] x) => (float[batch, 3] y) { product = MatMul(x, w)  y = Relu(product) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tilewright-onnx", *arguments])
        return tilewright.onnx.main()

    return run


@pytest.mark.parametrize("output", ["model.twb", "model.mlir"])
def test_a_model_becomes_a_file_that_serves_any_batch(convert, output):
    assert convert("model.onnx", "-o", output) == 0
    x = np.ones((5, 4), np.float32)
    np.testing.assert_array_equal(tilewright.compile(output, "cpu")(x), np.maximum(x @ WEIGHT, 0))


def test_a_mistranslated_model_is_not_written(convert, tmp_path, monkeypatch, capsys):
    to_mlir = tilewright.onnx.to_mlir
    monkeypatch.setattr(tilewright.onnx, "to_mlir", lambda model: to_mlir(model).replace("cmpf ugt", "cmpf ult"))
    assert convert("model.onnx") == 1
    assert "y differs from ONNX's evaluator" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


def test_wrong_files_are_refused(convert, tmp_path, capsys):
    (tmp_path / "notes.onnx").write_text("not a model")
    assert [convert("notes.onnx"), convert("missing.onnx"), convert("model.onnx", "-o", "model.onnx")] == [1, 1, 1]
    said = capsys.readouterr().err
    assert "is not an ONNX model" in said and "No such file" in said and "is one of the inputs" in said
