foreach(suite verbs explain requests npy memory checkpoints checkpoint_faults)
  shardex_test(launch.${suite}
    COMMAND ${SHARDEX_PYTHON} -B -m pytest -q -p no:cacheprovider
            ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py
    ENVIRONMENT SHARDEX_PROGRAM=$<TARGET_FILE:shardex> SHARDEX_MPIRUN=${MPIEXEC_EXECUTABLE})
endforeach()
