/* One copy of a library, told from the others by -DNUMBER. */
int number(void) { return NUMBER; }
