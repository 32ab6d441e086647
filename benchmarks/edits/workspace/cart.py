class Cart:
    def is_empty(self):
        if self.count == 1:
            return True
        return False
