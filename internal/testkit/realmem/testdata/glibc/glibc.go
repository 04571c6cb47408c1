// Package glibc uses memory as a C prover does. It is under testdata so that only tests ever build it.
package glibc

/*
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum { piece = 64 << 10 }; // below the size that malloc maps by itself

static void **take(size_t n) {
	void **last = NULL;
	for (; n >= piece; n -= piece) {
		void **next = memset(malloc(piece), 1, piece);
		*next = last;
		last = next;
	}
	// A result that outlives the work keeps the heap's top from shrinking.
	void *volatile result = malloc(piece);
	(void)result;
	return last;
}

static void give(void **last) {
	while (last) {
		void **next = *last;
		free(last);
		last = next;
	}
}

#ifdef __GLIBC__
enum { present = 1 };
static void trim(void) { malloc_trim(0); }
#else
enum { present = 0 };
static void trim(void) {}
#endif
*/
import "C"

// Present is whether the C library is glibc.
const Present = C.present == 1

// Use mallocs n bytes in pieces, and frees them after the work.
func Use(n int, work func() error) error {
	defer C.give(C.take(C.size_t(n)))
	return work()
}

// Trim gives back what malloc has kept.
func Trim() { C.trim() }
