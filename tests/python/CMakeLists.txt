# python_test(<name> [SLOW] [RANKS <n>] <folder or file here>...), on this build's package.
function(python_test name)
  cmake_parse_arguments(ARG "SLOW" "RANKS" "ENVIRONMENT" ${ARGN})
  list(TRANSFORM ARG_UNPARSED_ARGUMENTS PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE paths)
  if(ARG_RANKS)
    set(ranks RANKS ${ARG_RANKS})
  endif()
  if(ARG_SLOW)
    set(slow SLOW)
  endif()
  shardex_test(python.${name} ${slow} ${ranks}
    COMMAND ${SHARDEX_PYTHON} -B -m pytest -q -x -p no:cacheprovider ${paths}
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
                PYTHONHASHSEED=0
                SHARDEX_MPIRUN=${MPIEXEC_EXECUTABLE}
                ${ARG_ENVIRONMENT})
endfunction()

# Every rank runs every test of ranks/. One rank is started without mpirun.
python_test(ranks_1 ranks)
python_test(ranks_3 RANKS 3 ranks)
python_test(ranks_4 RANKS 4 ranks)
python_test(ranks_ucx_2 RANKS 2 ranks ENVIRONMENT SHARDEX_FABRIC=ucx)
python_test(simulate test_simulate.py)
python_test(error_names test_error_names.py)
python_test(stores test_stores.py)
python_test(sync test_sync.py)
python_test(link test_link.py)
python_test(faults test_faults.py)
python_test(jobs test_jobs.py test_package.py)
python_test(processes test_processes.py ENVIRONMENT SHARDEX_PROGRAM=$<TARGET_FILE:shardex>)
python_test(torch_jobs test_torch_jobs.py)
python_test(torchrun test_torchrun.py
  ENVIRONMENT SHARDEX_PROGRAM=$<TARGET_FILE:shardex>
              EMULATED_PACKAGE=${CMAKE_CURRENT_BINARY_DIR}/emulated)
python_test(dtensor RANKS 4 dtensor)
python_test(dtensor_example test_dtensor_example.py)
# pytest's code, if it ran none.
set_tests_properties(python.torch_jobs python.torchrun python.dtensor python.dtensor_example
  PROPERTIES SKIP_RETURN_CODE 5)

python_test(dtensor_thorough SLOW RANKS 4 dtensor
  ENVIRONMENT SHARDEX_TEST_ALL=1 SHARDEX_TEST_BACKEND=inductor)
python_test(dtensor_real_model SLOW test_dtensor_example.py
  ENVIRONMENT SHARDEX_TEST_MODEL=HuggingFaceTB/SmolLM2-135M)
shardex_test(python.dtensor_newest_torch SLOW
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_newest_torch ${SHARDEX_PYTHON} ${PROJECT_BINARY_DIR}
          ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n 4
          ${SHARDEX_PYTHON} -B -m pytest -q -x -p no:cacheprovider
          ${CMAKE_CURRENT_SOURCE_DIR}/dtensor
  ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONHASHSEED=0)
set_tests_properties(python.dtensor_thorough python.dtensor_real_model
  PROPERTIES SKIP_RETURN_CODE 5)

# The same bindings, linked against the stand-ins for the GPU libraries.
if(TARGET shardex_bindings)
  shardex_python_package(emulated_python ${CMAKE_CURRENT_BINARY_DIR}/emulated emulated_gpu)
  add_dependencies(emulated_python fake_nccl_as_shipped)
endif()
python_test(emulated test_gpu.py test_streams.py
  ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}/emulated SHARDEX_FAKE_GPUS=2
              SHARDEX_FAKE_CUDA=$<TARGET_FILE:fake_cuda>
              SHARDEX_FAKE_NCCL=$<TARGET_FILE:fake_nccl_as_shipped>)
python_test(emulated_2 RANKS 2 test_gpu_ranks.py
  ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}/emulated SHARDEX_FAKE_GPUS=2
              SHARDEX_NCCL_LIBRARY=$<TARGET_FILE:fake_nccl>)
