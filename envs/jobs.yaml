# The jobs' libraries under `--software-deployment-method conda`. Snakemake copies this file, so it names no other.
# slidebag itself, Snakemake and any plug-ins come from the environment that submits, so jobs run the code that planned.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - filelock==4.7.0
      - h5py==3.16.0
      - huggingface_hub==2.9.0
      - imagecodecs==2026.3.6
      - imagecorruptions-imaug==1.1.5
      - Jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - openpyxl==3.1.5
      - openslide-bin==4.0.1.2
      - openslide-python==1.4.7
      - openvino==2026.5.1
      - pandas==3.1.2
      - pillow==13.0.0
      - psutil==7.2.2
      - pydantic==2.14.4
      - pydicom==3.0.2
      - PyYAML==6.0.5
      - requests==2.34.2
      - rich==15.0.0
      - safetensors==0.8.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - shapely==2.2.0
      - simplejpeg==1.9.0
      - tenacity==9.2.1
      - threadpoolctl==3.8.0
      - tifffile==2026.3.3
      - timm==1.0.32
      - torch==2.14.1
      - torchvision==0.29.1
      - typer==0.35.0
