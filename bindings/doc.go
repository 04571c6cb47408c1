// Package bindings exports package admit to C, as c/headroom.h describes. It only translates:
// each rule about jobs and memory is admit's.
//
// A process can have only one Go runtime. So a program that has other Go code imports this package
// beside that code, and builds one archive of both:
//
//	import _ "github.com/headroom-go/headroom/bindings"
//
// A call goes from entry.c, through a function named headroom_go_*, to admit. The files start.c
// and signals.c keep Go's runtime from changing how the rest of the process behaves.
package bindings

import _ "embed" // for the header

// Embedding the header makes "go mod vendor" copy it, and makes a change to it rebuild this package.
//
//go:embed c/headroom.h
var _ string
