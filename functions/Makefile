PYTHON ?= python3
LAMBDA_PYTHON ?= 3.12

# `sam build` calls this. The wheels are Lambda's, whatever machine builds them.
build-DependenciesLayer:
	$(PYTHON) -m pip install --quiet --no-compile --requirement requirements.txt --target "$(ARTIFACTS_DIR)/python" \
		--only-binary=:all: --platform manylinux2014_x86_64 --python-version $(LAMBDA_PYTHON)
