//! `gpudiag notebook`, and its kernel under a real Jupyter client.

use serde_json::{Value, json};

use crate::harness::{Ended, Scratch};
use crate::job::{assert_has, merged};

const START: &str = "from ctypes import c_int\nfrom fake_cuda import Gpu\ngpu = Gpu()";
/// The helper's own lines are the user's too, so the cells make the calls themselves.
const DEFINE: &str = r#"
from ctypes import byref, c_size_t, c_uint64, c_void_p, addressof
kernel, code = c_void_p(), c_int(700)
gpu.call("cuModuleGetFunction", byref(kernel), gpu._module, b"fault")
def step():
    gpu.function("cuLaunchKernel")(kernel, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(addressof(code)), None)
"#;

fn outputs(scratch: &Scratch, cells: &[&str]) -> Value {
    let python = std::env::var("GPUDIAG_TEST_JUPYTER").unwrap_or("python3".into());
    scratch.sh(&format!("$G notebook --prefix . --python '{python}'")).exits(0);
    let mut client = scratch.command(&python);
    client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/cells.py")).args(cells);
    client
        .env("JUPYTER_PATH", scratch.path("share/jupyter"))
        .env("IPYTHONDIR", scratch.path("ipython"));
    Ended::from(client.output().unwrap()).exits(0).json()
}

#[test]
#[ignore = "needs ipykernel"]
fn a_fault_is_shown_under_the_failing_cell_with_the_source_that_launched_it() {
    let scratch = Scratch::new();
    let sync = "gpu.synchronize()";
    let cells = outputs(&scratch, &[START, DEFINE, "typo", "step()", sync, "typo", sync]);
    assert_eq!(cells[4][0], json!({"error": "CudaError"}), "{cells:#}");
    for again in [4, 6] {
        let shown = cells[again][1]["display_data"].as_str().unwrap();
        for phrase in [
            "cudaErrorIllegalAddress",
            "Cell In[2]:5 in step",
            "  4 | def step():",
            "restart the kernel",
        ] {
            assert_has(shown, phrase);
        }
        assert_has(shown, "-->   5 |     gpu.function(\"cuLaunchKernel\")");
    }
    for typo in [2, 5] {
        assert_eq!(cells[typo], json!([{"error": "NameError"}]));
    }
    let saved = merged(&scratch, "");
    assert_eq!(saved["fault"]["location"]["file"], "Cell In[2]", "{saved:#}");
    assert_has(&saved["fault"]["location"]["source"], "cuLaunchKernel");
    assert_has(scratch.sh("cat gpudiag-runs/*/run.json").out, r#""notebook":true"#);
}

#[test]
#[ignore = "needs ipykernel"]
fn the_kernel_lives_on_after_a_failed_call_and_an_interrupt() {
    let scratch = Scratch::new();
    let sleep =
        "import time\nprint('interrupt me', flush=True)\nfor _ in range(9999): time.sleep(0.01)";
    let cells =
        outputs(&scratch, &[START, "gpu.alloc(1 << 40)", sleep, "gpu.launch('noop'); 6 * 7"]);
    let shown = cells[1][1]["display_data"].as_str().unwrap_or_else(|| panic!("{cells:#}"));
    assert_has(shown, "error[out-of-memory]");
    assert_has(shown, "-->   1 | gpu.alloc(1 << 40)");
    assert!(!shown.contains("restart"));
    assert_eq!(cells[2], json!([{"error": "KeyboardInterrupt"}]));
    assert_eq!(cells[3], json!([{"execute_result": "42"}]));
    assert_eq!(merged(&scratch, "")["outcome"], "clean");
}

#[test]
fn the_spec_is_installed_and_removed() {
    let scratch = Scratch::new();
    scratch.write("ipykernel.py", "");
    let notebook = "JUPYTER_DATA_DIR=data $G notebook --name Mine";
    scratch.sh(&format!("{notebook}; {notebook} --mode sync")).exits(0);
    let spec = scratch.json("data/kernels/mine/kernel.json");
    assert_has(&spec["argv"], r#""run","--notebook","--mode=sync","--","/"#);
    scratch.sh(&format!("{notebook} --remove && ls data/kernels >&2")).exits(0);
    assert!(scratch.files("data/kernels").is_empty());
}

#[test]
fn what_cannot_be_installed_is_refused() {
    let scratch = Scratch::new();
    scratch.write("ipykernel.py", "raise ImportError");
    let notebook = |flags| scratch.sh(&format!("$G notebook --prefix . {flags}")).exits(2);
    notebook("").says("pip install ipykernel");
    notebook("--python missing").says("cannot run missing");
    notebook("--name ../up").says("letters and digits");
    notebook("--remove").says("there is no kernel");
    scratch.sh("mkdir -p share/jupyter/kernels/python3; touch $_/kernel.json");
    notebook("--name python3").says("did not install");
    notebook("--name python3 --remove").says("did not install");
}
