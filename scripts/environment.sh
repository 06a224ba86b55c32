# Sourced from the repository's root. `environment GROUP` activates a virtual environment that holds
# that dependency group of pyproject.toml, and sievegrad as built from this checkout.
environment() {
    local venv=target/venv-$1
    [ -x "$venv/bin/python" ] || python3 -m venv "$venv"
    # shellcheck source=/dev/null
    . "$venv/bin/activate"
    python -m pip install --quiet --upgrade 'pip>=25.1'
    python -m pip install --quiet --group "$1"
    python -m pip install --quiet --no-build-isolation --force-reinstall --no-deps .
}
