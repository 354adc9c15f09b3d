// A library whose whole text comes from the compiler's command line.
#include <dlfcn.h>
#include <stdio.h>

typedef int not_empty;
CODE
