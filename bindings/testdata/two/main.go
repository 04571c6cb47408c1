// Command two is one archive of Headroom and some other Go code.
package main

import "C"

import _ "github.com/headroom-go/headroom/bindings"

//export other_double
func other_double(n C.int) C.int { return 2 * n }

func main() {}
