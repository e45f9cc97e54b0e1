# The template of the code interpreter: Python with its libraries for data, Node, R and Java.
# All of it comes from Debian, so a build needs only the base image and Debian's mirror.
FROM debian:trixie-slim

# The package of Java fails to install where a slim image lacks this folder.
RUN mkdir -p /usr/share/man/man1 \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      build-essential ca-certificates curl fonts-dejavu-core git jq less procps unzip \
      python3 python3-dev python3-pip python3-venv python-is-python3 ipython3 \
      python3-aiohttp python3-bs4 python3-docx python3-imageio python3-joblib python3-matplotlib python3-nltk python3-numpy \
      python3-opencv python3-openpyxl python3-pandas python3-pil python3-plotly python3-pytest python3-requests python3-scipy \
      python3-seaborn python3-skimage python3-sklearn python3-soundfile python3-sympy python3-xarray python3-xlrd \
      nodejs npm r-base-core r-recommended default-jdk-headless \
 && rm -rf /var/lib/apt/lists/*
