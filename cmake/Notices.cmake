# Installs the licences of what a build contains: nightglass_install_notices(FOLDER [arguments of install]).
function(nightglass_install_notices folder)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/NOTICES.md DESTINATION ${folder} ${ARGN})
  install(FILES ${PROJECT_SOURCE_DIR}/models/demo/LICENSE DESTINATION ${folder} RENAME bccd.txt ${ARGN})
  install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION ${folder} RENAME apache-2.0.txt OPTIONAL ${ARGN})
  foreach(package fonts-dejavu-core libcli11-dev libfmt-dev libhwy-dev libjpeg62-turbo-dev libjpeg-turbo8-dev
                  libpng-dev libpugixml-dev libstb-dev libutfcpp-dev libwebp-dev libyaml-dev nlohmann-json3-dev)
    string(REGEX REPLACE "-(dev|core)$" ".txt" name ${package})
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${folder} RENAME ${name} OPTIONAL ${ARGN})
  endforeach()
  if(NIGHTGLASS_HAS_CUDA)
    install(FILES ${CUDAToolkit_BIN_DIR}/../EULA.txt DESTINATION ${folder} RENAME cuda.txt OPTIONAL ${ARGN})
  endif()
endfunction()
