add_library(magic_file STATIC magic_file.cpp)
target_include_directories(magic_file PUBLIC . ..)
