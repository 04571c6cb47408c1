//go:build unix && !linux

package share

import "os"

func checkLocal(*os.File) error { return nil }

// A roll is empty on these systems, so a member whose file is deleted is unseen until it has written it again.
type roll struct{}

func openRoll(*os.File, string) *roll { return nil }

func (*roll) call() []ID  { return nil }
func (*roll) has(ID) bool { return false }
func (*roll) sign(ID)     {}
func (*roll) unsign()     {}
func (*roll) close()      {}
