"""tilewright and the frameworks, on the CPU. Each imports its package only in its own process."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from cases import Case, as_list
from turns import Contestant, Runner
from workloads import ROOT


def threads() -> int:
    return len(os.sched_getaffinity(0))


@dataclass
class Tilewright(Contestant):
    name: str
    device: str
    tune_seconds: float | None = None  # None for the default schedules, and 0 for whatever has been tuned before
    donates_weights: bool = False
    is_peer = False

    def __post_init__(self) -> None:
        self.prepares_alone = bool(self.tune_seconds)

    def version(self) -> str:
        import tilewright

        device = tilewright.compile("func.func @main() { return }", self.device).device
        git = subprocess.getoutput(f"git -C '{ROOT}' describe --always --dirty 2>/dev/null")
        return f"{git or 'unknown commit'}, on {device.name} ({device.architecture})"

    def prepare(self, case: Case) -> Runner:
        import tilewright

        inputs = case.inputs()
        started = time.perf_counter()
        is_untuned = self.tune_seconds is None
        program = tilewright.compile(case.program, self.device, untuned=is_untuned, donate_weights=self.donates_weights)
        if self.tune_seconds:
            program.tune(*inputs, budget=self.tune_seconds)
        call = program.prepare(*inputs)

        def results() -> list[Any]:
            call.run()
            return list(call.results())

        return Runner(call.start, results, call.wait, started)


@dataclass
class Emitter(Contestant):
    """From a program's text to its kernels' source."""

    name: str
    target: str
    is_peer = False

    def version(self) -> str:
        return Tilewright(self.name, "ref").version().partition(",")[0]

    def prepare(self, case: Case) -> Runner:
        import tilewright

        text = case.program.read_text()
        return Runner(lambda: tilewright.emit(text, self.target), None)


class Copy(Contestant):
    """Reads half of the case's least traffic and writes the other half, with one memcpy for each thread."""

    name = "copy"

    def version(self) -> str:
        return "the C library's memcpy"

    def prepare(self, case: Case) -> Runner:
        assert case.workload
        source, target = np.ones((2, threads(), case.workload.min_bytes // (2 * threads())), np.uint8)
        pool = ThreadPoolExecutor(threads())
        return Runner(lambda: list(pool.map(np.copyto, target, source)), None)


@dataclass
class PyTorch(Contestant):
    name: str
    is_compiled: bool = False

    def version(self) -> str:
        import torch

        return str(torch.__version__)

    def prepare(self, case: Case) -> Runner:
        import torch

        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        function, inputs = case.pytorch(), [torch.as_tensor(array) for array in case.inputs()]
        started = time.perf_counter()
        if self.is_compiled:
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False, options={"freezing": True})
        return Runner(lambda: function(*inputs), lambda: as_list(function(*inputs)), started=started)


class OnnxRuntime(Contestant):
    name = "ONNX Runtime"

    def version(self) -> str:
        return metadata.version("onnxruntime")

    def prepare(self, case: Case) -> Runner:
        import onnxruntime

        path, inputs = case.directory / "model.onnx", case.inputs()
        if not path.exists():
            import torch

            torch.onnx.export(case.pytorch(), tuple(map(torch.from_numpy, inputs)), path, verbose=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads()
        started = time.perf_counter()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feed = {argument.name: array for argument, array in zip(session.get_inputs(), inputs, strict=True)}
        return Runner(lambda: session.run(None, feed), lambda: session.run(None, feed), started=started)


@dataclass
class Iree(Contestant):
    name: str
    extra_flags: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
        # By default it refuses some of the cases for the size of their vectors or their stack.
        limits = ["--iree-llvmcpu-fail-on-large-vector=false", "--iree-llvmcpu-stack-allocation-limit=262144"]
        return [*target, "--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", *limits, *self.extra_flags]

    def version(self) -> str:
        return f"{metadata.version('iree-base-compiler')}, `{' '.join(self.flags)}`"

    def compile(self, case: Case) -> Path:
        """A refusal is kept too, since it may take long to get."""
        directory = Path(os.environ["XDG_CACHE_HOME"], "iree", metadata.version("iree-base-compiler"), self.name)
        directory.mkdir(parents=True, exist_ok=True)
        module, log = (directory / f"{case.directory.name}.{suffix}" for suffix in ("vmfb", "log"))
        if not log.exists():
            command = [str(Path(sys.executable).with_name("iree-compile")), *self.flags, "-o", str(module)]
            log.write_text("error: it did not finish")
            done = subprocess.run([*command, case.program.name], cwd=case.directory, capture_output=True, text=True)
            log.write_text(done.stderr or "error: it crashed" if done.returncode else "")
        if refusal := log.read_text():
            raise RuntimeError(f"iree-compile: {refusal.partition(chr(10))[0]}")
        return module

    def prepare(self, case: Case) -> Runner:
        import iree.runtime

        iree.runtime.flags.parse_flags(f"--task_topology_group_count={threads()}")
        config = iree.runtime.Config("local-task")
        inputs = [iree.runtime.asdevicearray(config.device, array) for array in case.inputs()]
        started = time.perf_counter()
        module = iree.runtime.VmModule.mmap(config.vm_instance, str(self.compile(case)))
        main = iree.runtime.load_vm_module(module, config).main
        return Runner(lambda: main(*inputs), lambda: [x.to_host() for x in as_list(main(*inputs))], started=started)


def _pack(x: Any) -> Any:
    padded = x.pad(((0, -x.shape[0] % 32), (0, 0)))
    return padded.reshape(-1, 32, x.shape[1] // 16, 16).permute(0, 2, 1, 3)


TINYGRAD: dict[str, Any] = {
    "gemm_square": lambda a, b: a @ b,
    "gemm_ragged": lambda a, b: a @ b,
    "batch_matmul": lambda a, b: a @ b,
    "gemm_large_k": lambda a, b: a.T @ b,
    "gemv_decode": lambda x, w: x @ w.T,
    "linear_bias_gelu": lambda x, w, bias: (y := x @ w.T + bias) * 0.5 * (1 + (y * 0.5**0.5).erf()),
    "linear_int8_dequant": lambda x, w, scale: x @ (w.float() * scale).T,
    "conv3x3_bias_relu": lambda x, w, bias: x.conv2d(w, bias, padding=1).relu(),
    "conv7x7_stem": lambda x, w: (
        x.permute(0, 3, 1, 2).conv2d(w.permute(3, 2, 0, 1), stride=2, padding=3).permute(0, 2, 3, 1)
    ),
    "conv_depthwise": lambda x, w, bias: x.conv2d(w, bias, padding=1, groups=x.shape[1]).relu6(),
    "softmax": lambda x: x.softmax(-1),
    "residual_layernorm": lambda x, residual, gamma, beta: (x + residual).layernorm(eps=1e-12) * gamma + beta,
    "reduce_all": lambda x: (x * x).sum(),
    "reduce_columns": lambda x: x.sum(0),
    "transpose": lambda x: x.T,
    "two_results_pack": lambda x, residual, gamma: ((h := x + residual), _pack(h * gamma)),
    "attention_causal": lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True),
}


@dataclass
class Tinygrad(Contestant):
    name: str
    device: str

    def version(self) -> str:
        import tinygrad

        tinygrad.Device[self.device]
        return f"{metadata.version('tinygrad')}, BEAM={os.environ.get('BEAM', 0)}"

    def prepare(self, case: Case) -> Runner:
        from tinygrad import Device, Tensor, TinyJit

        inputs = [Tensor(array, device=self.device).realize() for array in case.inputs()]

        def compute(*arguments: Any) -> list[Any]:
            results = [result.contiguous() for result in as_list(TINYGRAD[case.name](*arguments))]
            Tensor.realize(*results)
            return results

        jitted = TinyJit(compute)
        for _ in range(2):  # the second run is the one that is recorded
            jitted(*inputs)
        wait = Device[self.device].synchronize
        return Runner(lambda: jitted(*inputs), lambda: [result.numpy() for result in jitted(*inputs)], wait)
