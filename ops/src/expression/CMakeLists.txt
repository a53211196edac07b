target_sources(shardex_ops PRIVATE
  evaluate.cpp
  lexer.cpp
  literal.cpp
  operations.cpp
  parser.cpp)
