package admit

import "github.com/headroom-go/headroom/internal/size"

// SetTotalBudget sets TotalBudget from text as the file's total_budget takes it, such as "400GiB" or
// "auto". It suits [flag.Func]. After an error, c is unchanged.
func (c *Config) SetTotalBudget(text string) error {
	total, err := orAuto(size.ParseBudget)(text)
	if err == nil {
		c.TotalBudget = total
	}
	return err
}
