//go:build !linux && !darwin

package proctree

// listChildren leaves out a process whose age cannot be read, since that may be anyone's.
func listChildren() func(pid int) []identity {
	return func(pid int) (list []identity) {
		children, _ := processOf(pid).Children()
		for _, child := range children {
			if id, ok := identify(int(child.Pid)); ok {
				list = append(list, id)
			}
		}
		return list
	}
}
