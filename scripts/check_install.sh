#!/usr/bin/env bash
# Installs the committed project into a fresh environment outside the checkout, and uses it there.
#   wheel, git   `init`, then `run` on the demo. Further arguments go to `run`.
#   conda        environment.yml under micromamba, then the tests. Further arguments go to pytest.
# PYTHON names the interpreter, and TMPDIR the place, which needs room for torch.
set -euo pipefail

mode=${1:-}
case $mode in
wheel | git | conda) shift ;;
*)
    echo "usage: $0 wheel|git|conda [ARGUMENT...]" >&2
    exit 2
    ;;
esac

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$checkout" source
unset PYTHONPATH
export PVLIB_SAM3_HOME=$scratch/work JUPYTER_DATA_DIR=$scratch/jupyter

# The user's `python3` kernel may belong to any environment. This one fails if it is ever started.
mkdir -p jupyter/kernels/python3
echo '{"argv": ["false", "{connection_file}"], "display_name": "Decoy", "language": "python"}' \
    >jupyter/kernels/python3/kernel.json
export JUPYTER_PREFER_ENV_PATH=0

if [[ $mode == conda ]]; then
    cd source
    micromamba create --yes --prefix "$scratch/env" --file environment.yml
    micromamba run --prefix "$scratch/env" python -m pytest -q "$@"
    echo "conda: the tests pass"
    exit
fi

"${PYTHON:-python3}" -m venv env
if [[ $mode == wheel ]]; then
    env/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
    env/bin/pip install --quiet dist/*.whl
else
    env/bin/pip install --quiet "git+file://$scratch/source"
fi
notebooks=$(cd source/notebooks && ls -- 0*.ipynb)
rm -rf source

env/bin/pvlib-sam3 init "my project"
cd "my project"
../env/bin/pvlib-sam3 run studies/demo.yaml "$@"

expected=(index.html tables/claims.csv)
for notebook in $notebooks; do
    expected+=("$notebook" "html/${notebook%.ipynb}.html")
done
for name in "${expected[@]}"; do
    if [[ ! -s reports/demo/$name ]]; then
        echo "$mode: the report has no $name" >&2
        exit 1
    fi
done
if grep -rIlF "$scratch" reports/demo; then
    echo "$mode: the files above show a local path" >&2
    exit 1
fi
echo "$mode: the demo report is whole"
