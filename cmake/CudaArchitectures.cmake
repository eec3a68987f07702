# Chooses CMAKE_CUDA_ARCHITECTURES. `known` lists those that the toolkit compiles for, such as 75;80;86.
# It asks nothing of the machine, so that the tests can give it any toolkit.

# Machine code runs on the later cards of its major version, except on a Jetson, which needs its own. The driver
# compiles PTX for any later card: the oldest leaves no card out, and the newest is for those still to come.
function(nightglass_all_architectures result known processor)
  set(wanted 50 60 70 75 80 90 100 120)
  if(processor MATCHES "^(aarch64|arm64)$")
    list(APPEND wanted 72 87 101 110)  # Thor is 10.1 in CUDA 12, and 11.0 in 13
  endif()
  list(SORT wanted COMPARE NATURAL)
  set(chosen "")
  foreach(architecture IN LISTS wanted)
    if(architecture IN_LIST known)
      list(APPEND chosen ${architecture})
    endif()
  endforeach()
  list(GET chosen 0 oldest)
  list(GET chosen -1 newest)
  list(TRANSFORM chosen REPLACE "^90$" 90a)
  list(TRANSFORM chosen APPEND -real)
  set(${result} ${chosen} ${oldest}-virtual ${newest}-virtual PARENT_SCOPE)
endfunction()

# For the `cards` of one machine, such as 61;86. One that the toolkit does not know gets the nearest older PTX.
function(nightglass_own_architectures result known cards)
  list(SORT known COMPARE NATURAL)
  set(chosen "")
  foreach(card IN LISTS cards)
    set(code "")
    foreach(architecture IN LISTS known)
      if(architecture EQUAL card)
        set(code ${architecture}-real)
      elseif(architecture LESS card)
        set(code ${architecture}-virtual)
      endif()
    endforeach()
    list(APPEND chosen ${code})
  endforeach()
  # A card may come later, as in a container. Any can then run, with its tensor cores if it has them.
  if(NOT chosen)
    message(STATUS "CUDA back end: no card for this toolkit is here. `make CARDS=all` gives each kind its fastest code")
    list(GET known 0 oldest)
    set(chosen ${oldest}-virtual 75-virtual 90-real)
  endif()
  list(TRANSFORM chosen REPLACE "^90-real$" 90a-real)
  list(REMOVE_DUPLICATES chosen)
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()
