// Command c is Headroom as a library for C, whose interface is headroom.h.
//
//	go build -buildmode=c-archive -o libheadroom.a ./bindings/c
//	go build -buildmode=c-shared -o libheadroom.so ./bindings/c
package main

import _ "github.com/headroom-go/headroom/bindings"

func main() {}
