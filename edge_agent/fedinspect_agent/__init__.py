"""A company's process: it joins a gateway and trains on photos that stay on site."""
