"""The back end for any GPU with a Vulkan driver."""
