# shellcheck shell=bash
# Installs lavapipe, the validation layer, the Vulkan headers, qemu, Open MPI, actionlint and ONNX's test data, and
# selects them for this shell. Source it from the root of a checkout.

debian_packages=(libvulkan1 qemu-user libc6-arm64-cross openmpi-bin)
if ! dpkg -s "${debian_packages[@]}" >/dev/null 2>&1; then
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq -y --no-install-recommends "${debian_packages[@]}" >/dev/null
fi

# Debian 12's own lavapipe is too old for cooperative matrices.
conda=$PWD/.cache/conda
if [ ! -d "$conda/selected" ]; then
  rm -rf "$conda"
  micromamba create --quiet --yes --prefix "$conda" --channel conda-forge \
    mesa-lavapipe=26 vulkan-validation-layers=1.4 libvulkan-headers=1.4 actionlint
  # Only these go on the search paths, so that conda's other libraries and programs hide none of the system's.
  mkdir "$conda/selected"
  ln -s "$conda/lib/libVkLayer_khronos_validation.so" "$conda/bin/actionlint" "$conda/selected"
fi

if [ ! -d .cache/onnx ]; then
  python3 -m pip install --quiet --no-deps --no-compile --target .cache/onnx onnx==1.21.0
fi

export PATH=$conda/selected:$PATH
export LD_LIBRARY_PATH=$conda/selected${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export VK_DRIVER_FILES=$conda/share/vulkan/icd.d/lvp_icd.x86_64.json
export VK_LAYER_PATH=$conda/share/vulkan/explicit_layer.d
# The tests spend far longer compiling shaders than running them.
export GALLIVM_PERF=nopt
export VULKAN_HEADERS=$conda/include
