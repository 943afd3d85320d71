# One image for the learner and the workers. From the checkout's root:
#   docker build -f deploy/Dockerfile -t tanken .
FROM python:3.11-slim-bookworm

# g++ is for torch.compile, wget for KubeRay's probes. Debian drops old versions, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ redis-server wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 tanken \
    && install -d -o tanken -g tanken /runs

# torch brings its own CUDA libraries. They are gigabytes, so they get a layer that outlasts changes to the code.
RUN pip install --no-cache-dir torch==2.13.0

WORKDIR /src
COPY . .
RUN pip install --no-cache-dir -c constraints.txt .

# Some clusters mount the NVIDIA driver here without telling the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/tanken
CMD ["tanken", "--help"]
