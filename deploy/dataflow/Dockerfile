# One image for the template's launcher and for the workers. Build it from the repository's root:
#   docker build -f deploy/dataflow/Dockerfile -t IMAGE .
ARG BEAM_VERSION=2.78.0
FROM apache/beam_python3.11_sdk:${BEAM_VERSION}
ARG BEAM_VERSION

COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

COPY setup.py pyproject.toml MANIFEST.in README.md LICENSE NOTICE /tmp/source/
COPY slicebeam /tmp/source/slicebeam
COPY pipeline /tmp/source/pipeline
COPY transforms /tmp/source/transforms
COPY protos /tmp/source/protos
# The extras that the jobs' sources need, as in --build-arg EXTRAS=sql,delta.
ARG EXTRAS
# Beam stays at the version of the image's worker harness.
RUN pip install --no-cache-dir "apache-beam[gcp]==${BEAM_VERSION}" "/tmp/source${EXTRAS:+[$EXTRAS]}" && rm -r /tmp/source

COPY deploy/dataflow/launcher.py /template/launcher.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launcher.py

# The entry point stays Beam's, for the workers. The service starts the launcher by its path.
