"""Lists the cuDNN and cuBLAS calls that the probe wraps, with their integer-class parameters.

Usage: generate.py HEADER... > libraries.txt

Each line is a function and its parameters in the order of the integer argument registers and stack
words. A parameter is `name:i` (32-bit number), `name:z` (64-bit number) or `name:p` (pointer).
Floating-point parameters travel in other registers and are left out.
"""

import re
import sys
from pathlib import Path

DECLARATION = re.compile(r"(?:cudnn|cublas)Status_t\s+(?:CUDNNWINAPI|CUBLASWINAPI)\s+(\w+)\s*\(([^;{]*)\)\s*;")
WANTED = re.compile(
    r"cudnn(?!Create.|Destroy.|Get(Property|Callback|Stream|\w+Descriptor\w*)$|\w*VersionCheck|BackendCreate)\w+"
    r"|cublas(Create_v2|Destroy_v2|SetStream_v2|SetWorkspace_v2|[SG]et(Matrix|Vector)(Async)?|\w*[gG]emm(?!3m)\w*"
    r"|[SDCZ](gemv|trsm|getrf|getrs|getri|geam|syrk|dot[cu]?|axpy|scal|nrm2)(_v2|Batched|StridedBatched)?|(Dot|Axpy|Nrm2|Scal)Ex)"
    r"|cublasLt(Create|Destroy|Matmul|MatmulAlgoGetHeuristic|MatrixTransform|MatrixLayoutCreate|LoggerSet\w+)"
)
OPAQUE = re.compile(r"\*|\[|Handle_t|Descriptor_t|Desc_t|MatrixLayout_t|Preference_t|Stream_t|Pack_t|Plan_t|Graph_t|Callback_t")


def parameter(text: str) -> str:
    """Gives `name:class`, or nothing for a floating-point value."""
    name = re.findall(r"\w+", text.split("[")[0])[-1]
    if OPAQUE.search(text):
        return f"{name}:p"
    if re.search(r"\b(float|double|void)\b", text):
        return ""
    return f"{name}:z" if re.search(r"size_t|int64_t|long", text) else f"{name}:i"


def main() -> None:
    calls = {}
    for header in sys.argv[1:]:
        text = re.sub(r"/\*.*?\*/|//[^\n]*", "", Path(header).read_text(), flags=re.DOTALL)
        for name, parameters in DECLARATION.findall(text):
            if WANTED.fullmatch(name):
                calls[name] = [word for part in parameters.split(",") if part.strip() and (word := parameter(part))]
    for name, words in sorted(calls.items()):
        print(name, *words)


if __name__ == "__main__":
    main()
